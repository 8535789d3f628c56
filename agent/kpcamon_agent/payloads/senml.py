"""SenML in JSON (RFC 8428) → frames."""

import math
from datetime import UTC
from typing import Any

from kpcamon_agent.core.sensors import BAD, to_number
from kpcamon_agent.payloads.frames import MAX_LABEL, Frame, Unusable, check_count, excerpt
from kpcamon_agent.payloads.json_text import parse_json
from kpcamon_agent.times import read_time

_RELATIVE_BELOW = 2**28
_SIMPLE = {"n", "u", "v"}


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
    current: dict[str, Any] | None = None  # the group of the records that have only a name and a value
    for record in pack:
        if type(record) is not dict:
            continue
        name, value = record.get("n", ""), record.get("v")
        if current and name and type(name) is str and type(value) is float and _SIMPLE.issuperset(record):
            current[name] = value
            continue
        if not base.keys().isdisjoint(record):
            current = None
            base |= {key: to_number(record[key]) for key in ("bt", "bv", "bs") if key in record}
            base["bn"] = record.get("bn", base["bn"])
        prefix, value = base["bn"], _value(record, base)
        if value is not None and type(name) is type(prefix) is str and len(prefix) <= MAX_LABEL:
            key = prefix, prefix if name else "", base["bt"] + to_number(record.get("t", 0))
            groups.setdefault(key, {})[name or prefix] = value
            if name and "t" not in record and not base["bv"]:
                current = groups[key]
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
