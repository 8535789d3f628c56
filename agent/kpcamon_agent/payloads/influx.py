"""InfluxDB line protocol → frames: `measurement,tag=value field=1.5,other=3i 1767225600000000000`."""

import re
from collections.abc import Collection
from datetime import UTC
from typing import Any

from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.payloads.frames import MAX_LABEL, Frame, Unusable, check_count, excerpt
from kpcamon_agent.payloads.quality import judged_point
from kpcamon_agent.times import read_time

# Possessive throughout, so that no input makes a match backtrack.
_KEY = r"(?:[^\\ ,=]++|\\.)++"
_VALUE = r'"(?:[^"\\]++|\\.)*+"|[^ ,"]*+'
_LINE = re.compile(
    rf"((?:[^\\ ,]++|\\.)++)((?:,{_KEY}=(?:[^\\ ,]++|\\.)++)*+) ++"
    rf"({_KEY}=(?:{_VALUE})(?:,{_KEY}=(?:{_VALUE}))*+)(?: ++(\S++))?"
)
_TAG = re.compile(rf",({_KEY})=((?:[^\\,]++|\\.)++)")
_FIELD = re.compile(rf"({_KEY})=({_VALUE}),?")
_ESCAPE = re.compile(r'\\([ ,="\\])')
_TRUTH = {"t": True, "true": True, "f": False, "false": False}


def decode(sensors: Collection[str], payload: bytes, now: float) -> list[Frame]:
    """A line that cannot be read is passed over, unless all are like that."""
    check_count(payload.count(b"\n"))
    lines = (line.strip("\0 \t\r") for line in payload.decode("utf-8-sig", "replace").split("\n"))
    points = [_LINE.fullmatch(line) for line in lines if line and line[0] != "#"]
    if points and not any(points):
        raise Unusable("malformed", f"not Influx line protocol: {excerpt(payload)}")
    return [_frame(point, sensors, now) for point in points if point]


def _frame(point: re.Match[str], sensors: Collection[str], now: float) -> Frame:
    measurement, tag_set, field_set, time = point.groups()
    name = _unescape(measurement)[:MAX_LABEL]
    tags = {_unescape(key): _unescape(value) for key, value in _TAG.findall(tag_set)}
    fields = {
        _unescape(key) if "\\" in key else key: _value(value) for key, value in _FIELD.findall(field_set)
    }
    labels = {"name": name, "measurement": name, "tags": tags}
    return Frame(
        read_time(time, UTC, now),
        judged_point(fields, tags, sensors),
        (labels,),
        (name + tag_set)[:MAX_LABEL],
        f"{name}.",
    )


def _unescape(text: str) -> str:
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _value(text: str) -> Any:
    try:
        return int(text[:-1]) if text[-1:] in "iu" else float(text)
    except ValueError:
        return _unescape(text[1:-1]) if text[:1] == '"' else _TRUTH.get(text.lower(), BAD)
