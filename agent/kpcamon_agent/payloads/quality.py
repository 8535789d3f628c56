"""What the qualities and status codes of OPC, Ignition and Telegraf say of a value."""

import re
from collections.abc import Mapping
from typing import Any

from kpcamon_agent.core.sensors import BAD

# OPC DA's good qualities run from 192 to 219, and Ignition's provisional, initial, overload and backfill are
# 200 to 203. Ignition also calls 0 good, but in OPC DA and Sparkplug that is bad.
GOOD_CODES = range(192, 220)
# An OPC UA variant of the type StatusCode stands in place of a bad value (OPC 10000-14, 5.3.2).
VARIANT_TYPE_KEYS = ("Type", "UaType")
STATUS_TYPES = (19, "StatusCode")
STATUS_KEYS = frozenset({"Code", "Symbol"})

_PRINTED_CODE = re.compile(r"(?:^|\()0x([0-9A-Fa-f]{1,8})\)?\Z")


def is_good_status(status: Any) -> bool:
    """OPC UA leaves a good status out. The top two bits of a code are set for uncertain and for bad."""
    if type(status) is dict:
        status = status.get("Code", status.get("Symbol"))
    if type(status) is int:
        return 0 <= status < 1 << 30
    return status is None or (type(status) is str and status.lower().startswith("good"))


def by_point_quality(fields: dict[str, Any], tags: object) -> dict[str, Any]:
    """The fields of a point, judged by an OPC UA status that stands among them or among its tags.

    Telegraf repeats a node's last good value beside a `Quality` such as "... StatusBadTimeout (0x800A0000)".
    A `Quality` that holds anything else may be a product's, and is a field like the others.
    """
    said = fields.get("Quality", tags.get("Quality") if isinstance(tags, Mapping) else None)
    if type(said) is not str:
        return fields
    if code := _PRINTED_CODE.search(said):
        good = is_good_status(int(code[1], 16))
    elif said.startswith(("Good", "Bad", "Uncertain")):
        good = is_good_status(said)
    else:
        return fields
    about = ("Quality", "DataType")  # every node has these, so they are no sensor's
    return {name: value if good else BAD for name, value in fields.items() if name not in about}
