"""The part of Sparkplug B's protobuf schema that carries measurements, and how a metric's value is read."""

import math
import zlib
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.payloads.frames import Unusable, check_count, excerpt
from kpcamon_agent.payloads.quality import GOOD_CODES
from kpcamon_agent.protoschema import message_classes
from kpcamon_agent.times import LATEST

MAX_METRICS = 100_000  # a birth lists every tag of its device

_METRIC = {
    "name": (1, "bytes"),
    "alias": (2, "uint64"),
    "timestamp": (3, "uint64"),
    "is_historical": (5, "bool"),
    "is_null": (7, "bool"),
    "properties": (9, "bytes"),
    "int_value": (10, "uint32"),
    "long_value": (11, "uint64"),
    "float_value": (12, "float"),
    "double_value": (13, "double"),
    "boolean_value": (14, "bool"),
    "string_value": (15, "bytes"),
    "bytes_value": (16, "bytes"),
}
_CLASSES = message_classes(
    "sparkplug",
    {
        "Payload": {
            "timestamp": (1, "uint64"),
            "metrics": (2, "repeated Metric"),
            "seq": (3, "uint64"),
            "uuid": (4, "bytes"),
            "body": (5, "bytes"),
        },
        "Metric": _METRIC | {"datatype": (4, "uint32"), "template_value": (18, "Template")},
        "PropertySet": {"keys": (1, "repeated bytes"), "values": (2, "repeated PropertyValue")},
        "PropertyValue": {"is_null": (2, "bool"), "int_value": (3, "uint32"), "long_value": (4, "uint64")},
        "Template": {"metrics": (2, "repeated Metric"), "is_definition": (5, "bool")},
        # Protobuf merges the occurrences of a message that is not declared repeated. Under this second view
        # of the same bytes, the parser itself thus gathers each field of all the metrics into one list.
        "Table": {
            "timestamp": (1, "uint64"),
            "metrics": (2, "Columns"),
            "seq": (3, "uint64"),
            "uuid": (4, "bytes"),
        },
        "Columns": {name: (number, f"repeated {kind}") for name, (number, kind) in _METRIC.items()}
        | {"template_value": (18, "bytes")},
    },
)
_Payload, _Table, _PropertySet = _CLASSES["Payload"], _CLASSES["Table"], _CLASSES["PropertySet"]

_BOOLEAN = 11
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
_ARRAYS = dict(enumerate(["<i1", "<i2", "<i4", "<i8", "<u1", "<u2", "<u4", "<u8", "<f4", "<f8"], start=22))
_VALUE_FIELDS = "double_value float_value boolean_value int_value long_value string_value bytes_value".split()  # noqa: SIM905
READY_FIELDS = frozenset(_VALUE_FIELDS[:3])  # whose values need no `convert`
_COMPRESSED = b"SPBV1.0_COMPRESSED"
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def parse(payload: bytes, max_bytes: int) -> tuple[Any, bytes]:
    """The message and its bytes, both taken out of the envelope if it is compressed."""
    try:
        message = _Payload.FromString(payload)
        if message.uuid == _COMPRESSED:
            payload = _expanded(message.body, max_bytes)
            message.ClearField("metrics")  # they name the algorithm, as the body's header also does
            message.MergeFromString(payload)
    except (DecodeError, zlib.error):
        raise Unusable("malformed", f"not a Sparkplug B payload: {excerpt(payload)}") from None
    check_count(len(message.metrics), MAX_METRICS)
    return message, payload


def _expanded(body: bytes, max_bytes: int) -> bytes:
    stream = zlib.decompressobj(_ZLIB_OR_GZIP)
    payload = stream.decompress(body, max_bytes + 1)
    if len(payload) > max_bytes:
        raise Unusable("too_large", "once expanded, it is past limits.max_payload_bytes")
    if not stream.eof:
        raise zlib.error
    return payload


def table(payload: bytes) -> Any:
    """The message with its metrics as columns, each from the metrics that have that field; or None."""
    try:
        message = _Table.FromString(payload)
    except DecodeError:
        return None
    return None if message.uuid == _COMPRESSED else message


def seconds(stamp: int) -> float | None:
    return None if not stamp else stamp / 1000 if stamp < LATEST * 1000 else math.nan


def session(message: Any) -> int | None:
    """The bdSeq that ties an NDEATH to its NBIRTH."""
    return next((m.long_value or m.int_value for m in message.metrics if m.name == b"bdSeq"), None)


def has_good_quality(properties: bytes) -> bool:
    try:
        found = _PropertySet.FromString(properties)
    except DecodeError:
        return False
    for key, value in zip(found.keys, found.values, strict=False):
        if key == b"Quality" and not value.is_null:
            return (value.int_value or value.long_value) in GOOD_CODES
    return True


def value_field(metric: Any) -> str | None:
    """The field that holds a metric's value. Publishers do not all use the one that its type calls for."""
    for field in _VALUE_FIELDS:
        if metric.HasField(field):
            return field
    return None


def convert(raw: Any, field: str, datatype: int) -> Any:
    """A value, read as the type that the birth declared. None for an integer whose sign is in doubt."""
    if field in READY_FIELDS:
        return raw
    if field == "string_value":
        return raw.decode("utf-8", "replace")
    if field == "bytes_value":
        fits = datatype in _ARRAYS and len(raw) % np.dtype(_ARRAYS[datatype]).itemsize == 0
        return np.frombuffer(raw, _ARRAYS[datatype]).tolist() if fits else BAD
    if not datatype:  # it reads the same under every type, unless its top bit could be some type's sign
        return None if raw.bit_length() in _SIGNED_BITS.values() else raw
    bits = _SIGNED_BITS.get(datatype)
    if bits is None:
        return raw
    raw &= (1 << bits) - 1  # publishers differ on whether they extend the sign to the field's width
    return raw - (1 << bits) if raw >> (bits - 1) else raw


def rebirth_request(now: float) -> bytes:
    time = int(now * 1000)
    request = _Payload(timestamp=time)
    request.metrics.add(name=b"Node Control/Rebirth", timestamp=time, datatype=_BOOLEAN, boolean_value=True)
    return bytes(request.SerializeToString())
