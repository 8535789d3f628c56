"""The part of Sparkplug B's protobuf schema that carries measurements, and how a metric's value is read."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.payloads.frames import Unusable, excerpt
from kpcamon_agent.protoschema import message_classes

Payload = message_classes(
    "sparkplug",
    {
        "Payload": {"timestamp": (1, "uint64"), "metrics": (2, "repeated Metric"), "seq": (3, "uint64")},
        "Metric": {
            "name": (1, "bytes"),
            "alias": (2, "uint64"),
            "timestamp": (3, "uint64"),
            "datatype": (4, "uint32"),
            "is_historical": (5, "bool"),
            "is_null": (7, "bool"),
            "properties": (9, "PropertySet"),
            "int_value": (10, "uint32"),
            "long_value": (11, "uint64"),
            "float_value": (12, "float"),
            "double_value": (13, "double"),
            "boolean_value": (14, "bool"),
            "string_value": (15, "bytes"),
            "bytes_value": (16, "bytes"),
            "template_value": (18, "Template"),
        },
        "PropertySet": {"keys": (1, "repeated bytes"), "values": (2, "repeated PropertyValue")},
        "PropertyValue": {"is_null": (2, "bool"), "int_value": (3, "uint32"), "long_value": (4, "uint64")},
        "Template": {"metrics": (2, "repeated Metric"), "is_definition": (5, "bool")},
    },
)["Payload"]

_BOOLEAN = 11
_GOOD_QUALITY = 192
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
_ARRAYS = dict(enumerate(["<i1", "<i2", "<i4", "<i8", "<u1", "<u2", "<u4", "<u8", "<f4", "<f8"], start=22))
_FLOAT_FIELDS = {9: "float_value", 10: "double_value"}


def parse(payload: bytes) -> Any:
    try:
        return Payload.FromString(payload)
    except DecodeError:
        raise Unusable("malformed", f"not a Sparkplug B payload: {excerpt(payload)}") from None


def session(message: Any) -> int | None:
    """The bdSeq that ties an NDEATH to its NBIRTH."""
    return next((m.long_value or m.int_value for m in message.metrics if m.name == b"bdSeq"), None)


def members(metric: Any) -> Iterable[Any]:
    """The metrics inside an instance of a template. A template's definition holds no measurements."""
    template = metric.template_value
    return () if template.is_definition else template.metrics


def _has_good_quality(metric: Any) -> bool:
    if not metric.HasField("properties"):
        return True
    for key, value in zip(metric.properties.keys, metric.properties.values, strict=False):
        if key == b"Quality" and not value.is_null:
            return bool((value.int_value or value.long_value) == _GOOD_QUALITY)
    return True


def value_of(metric: Any, datatype: int) -> Any:
    """The value, read as the type that the birth declared. None for an integer of unknown type."""
    if metric.is_null or not _has_good_quality(metric):
        return BAD
    field = _FLOAT_FIELDS.get(datatype)
    if field and metric.HasField(field):
        return getattr(metric, field)
    for field in ("double_value", "float_value", "boolean_value"):
        if metric.HasField(field):
            return getattr(metric, field)
    for field in ("int_value", "long_value"):
        if metric.HasField(field):
            return _integer(getattr(metric, field), datatype) if datatype else None
    if metric.HasField("string_value"):
        return metric.string_value.decode("utf-8", "replace")
    if datatype in _ARRAYS and len(metric.bytes_value) % np.dtype(_ARRAYS[datatype]).itemsize == 0:
        return np.frombuffer(metric.bytes_value, _ARRAYS[datatype]).tolist()
    return BAD


def _integer(raw: int, datatype: int) -> int:
    """Publishers differ on whether they extend the sign to the field's width, so mask first."""
    bits = _SIGNED_BITS.get(datatype)
    if bits is None:
        return raw
    raw &= (1 << bits) - 1
    return raw - (1 << bits) if raw >> (bits - 1) else raw


def rebirth_request(now: float) -> bytes:
    time = int(now * 1000)
    request = Payload(timestamp=time)
    request.metrics.add(name=b"Node Control/Rebirth", timestamp=time, datatype=_BOOLEAN, boolean_value=True)
    return bytes(request.SerializeToString())
