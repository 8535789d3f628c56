"""SenML in JSON (RFC 8428) → frames."""

import math
from datetime import UTC
from typing import Any

from kpcamon_agent.core.sensors import BAD, to_number
from kpcamon_agent.payloads.extractor import parse_json
from kpcamon_agent.payloads.frames import Frame, Unusable, check_count, excerpt
from kpcamon_agent.payloads.times import read_time

_RELATIVE_BELOW = 2**28
_MAX_BASE_NAME = 256


def decode(payload: bytes, now: float) -> list[Frame]:
    """A base name, time, value or sum stands for the records after it, until another one replaces it."""
    pack = parse_json(payload)
    if type(pack) is dict:
        pack = [pack]
    if type(pack) is not list:
        raise Unusable("malformed", f"not a SenML pack: {excerpt(payload)}")
    check_count(len(pack))
    base: dict[str, Any] = {"bn": "", "bt": 0, "bv": 0, "bs": 0}
    groups: dict[tuple[str, str, float], dict[str, Any]] = {}
    for record in pack:
        if type(record) is not dict:
            continue
        if not base.keys().isdisjoint(record):
            base = {key: record.get(key, value) for key, value in base.items()}
        prefix, name, value = base["bn"], record.get("n", ""), _value(record, base)
        if value is not None and type(name) is type(prefix) is str and len(prefix) <= _MAX_BASE_NAME:
            key = prefix, prefix if name else "", _sum(base["bt"], record.get("t", 0))
            groups.setdefault(key, {})[name or prefix] = value
    return [
        Frame(_time(time, now), fields, ({"bn": prefix},), prefix, scope)
        for (prefix, scope, time), fields in groups.items()
    ]


def _value(record: dict[str, Any], base: dict[str, Any]) -> Any:
    if "v" in record:
        return _sum(base["bv"], record["v"])
    for key in ("vb", "vs"):
        if key in record:
            return record[key]
    if "s" in record:
        return _sum(base["bs"], record["s"])
    return BAD if "vd" in record else None


def _sum(base: object, own: object) -> float:
    return to_number(own) + to_number(base) if base else to_number(own)


def _time(time: float, now: float) -> float | None:
    if time >= _RELATIVE_BELOW:
        return read_time(time, UTC, now)
    if time == 0:
        return None
    return now + time if now + time > 0 else math.nan
