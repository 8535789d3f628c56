"""SenML in JSON (RFC 8428) → frames."""

import math
from datetime import UTC
from typing import Any

from kpcamon_agent.core.sensors import BAD, to_number
from kpcamon_agent.payloads.frames import MAX_LABEL, Frame, Unusable, check_count, excerpt
from kpcamon_agent.payloads.json_text import parse_json
from kpcamon_agent.times import read_time

_RELATIVE_BELOW = 2**28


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
            base |= {key: to_number(record[key]) for key in ("bt", "bv", "bs") if key in record}
            base["bn"] = record.get("bn", base["bn"])
        prefix = base["bn"]
        name = record.get("n", "")
        value = _value(record, base)
        if value is not None and type(name) is type(prefix) is str and len(prefix) <= MAX_LABEL:
            time = base["bt"] + to_number(record["t"]) if "t" in record else base["bt"]
            scope = prefix if name else ""
            groups.setdefault((prefix, scope, time), {})[name or prefix] = value
    return [
        Frame(_time(time, now), fields, ({"bn": prefix},), prefix, scope)
        for (prefix, scope, time), fields in groups.items()
    ]


def _value(record: dict[str, Any], base: dict[str, Any]) -> Any:
    if "v" in record:
        return base["bv"] + to_number(record["v"])
    for key in ("vb", "vs"):
        if key in record:
            return record[key]
    if "s" in record:
        return base["bs"] + to_number(record["s"])
    return BAD if "vd" in record else None


def _time(time: float, now: float) -> float | None:
    if time >= _RELATIVE_BELOW:
        return read_time(time, UTC, now)
    if time == 0:
        return None
    return now + time if now + time > 0 else math.nan
