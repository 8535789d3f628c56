"""The same readings as each kind of publisher sends them, written with no help from the decoders."""

import json
import random
import re
import struct
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

Messages = list[tuple[str, bytes]]
Values = dict[str, float]


class Dialect(NamedTuple):
    settings: dict[str, Any]  # of the asset in agent.yaml
    send: Callable[[int, float, Values], Messages]  # (count so far, time, values)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def protobuf(*fields: tuple[int, int | float | str | bytes]) -> bytes:
    """Numbered fields on the wire: an int as a varint, a float as a double, the rest with a length."""
    wire = b""
    for number, value in fields:
        if isinstance(value, float):
            wire += _varint(number << 3 | 1) + struct.pack("<d", value)
        elif isinstance(value, int):
            wire += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            wire += _varint(number << 3 | 2) + _varint(len(data)) + data
    return wire


def _ms(time: float) -> int:
    return round(time * 1000)


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def _json(name: str, document: Callable[[float, Values], object], **settings: Any) -> Dialect:
    topic = f"plant/{name}"
    return Dialect(
        {"topic": topic, **settings},
        lambda _, time, values: [(topic, json.dumps(document(time, values)).encode())],
    )


def _per_topic(name: str, payload: Callable[[float, float], object], **settings: Any) -> Dialect:
    return Dialect(
        {"topic": f"plant/{name}/{{sensor}}", **settings},
        lambda _, time, values: [
            (f"plant/{name}/{tag}", json.dumps(payload(time, value)).encode())
            for tag, value in values.items()
        ],
    )


def _kepware(time: float, values: Values) -> object:
    items = [{"id": f"Mill.{tag}", "v": value, "q": True, "t": _ms(time)} for tag, value in values.items()]
    return {"timestamp": _ms(time) + 750, "values": items[::-1]}


def _opcua(time: float, values: Values) -> object:
    fields = {tag: {"Value": value, "SourceTimestamp": _iso(time)} for tag, value in values.items()}
    return {"MessageType": "ua-data", "Messages": [{"DataSetWriterId": 1, "Payload": fields}]}


def _senml(time: float, values: Values) -> object:
    first, *rest = ({"n": tag, "v": value} for tag, value in values.items())
    return [{"bn": "pump9/", "bt": time, **first}, *rest]


def _influx(_: int, time: float, values: Values) -> Messages:
    escapes = str.maketrans({" ": r"\ ", ",": r"\,", "=": r"\="})
    fields = ",".join(f"{tag.translate(escapes)}={value!r}" for tag, value in values.items())
    return [("plant/influx", f"fan,unit=F4 {fields} {_ms(time)}000000\n".encode())]


def _sparkplug(count: int, time: float, values: Values) -> Messages:
    metrics = [
        (2, protobuf(*([] if count else [(1, tag), (4, 10)]), (2, alias), (3, _ms(time)), (13, float(value))))
        for alias, (tag, value) in enumerate(values.items())
    ]
    payload = protobuf((1, _ms(time)), *metrics, (3, (count + 1) % 256))
    if count:
        return [("spBv1.0/plant/DDATA/edge/pump", payload)]
    birth = protobuf((1, _ms(time)), (2, protobuf((1, "bdSeq"), (4, 4), (11, 0))), (3, 0))
    return [("spBv1.0/plant/NBIRTH/edge", birth), ("spBv1.0/plant/DBIRTH/edge/pump", payload)]


PUBLISHERS = {
    "json": _json("json", lambda time, values: {"time": _iso(time), **values}),
    "bare": _per_topic("bare", lambda _, value: value),
    "umh": _per_topic("umh", lambda time, value: {"timestamp_ms": _ms(time), "value": value}, format="umh"),
    "nested": _json("nested", lambda time, values: {"Time": _iso(time)[:-1], "IO": values}, tag_prefix="IO."),
    "kepware": _json("kepware", _kepware, format="kepware", tag_prefix="Mill."),
    "neuron": _json(
        "neuron",
        lambda time, values: {"timestamp": _ms(time), "node": "chiller2", "values": values, "errors": {}},
        format="neuron",
        where={"node": "chiller2"},
    ),
    "opcua": _json("opcua", _opcua, format="opcua"),
    "telegraf": _json(
        "telegraf",
        lambda time, values: {"name": "fan", "tags": {"unit": "F4"}, "fields": values, "timestamp": time},
        format="telegraf",
    ),
    "influx": Dialect({"topic": "plant/influx", "format": "influx"}, _influx),
    "senml": _json("senml", _senml, format="senml"),
    "sparkplug": Dialect({"topic": "spBv1.0/plant/DDATA/edge/pump"}, _sparkplug),
}

_SPLINTERS = [
    *(
        b"NaN",
        b"-Infinity",
        b"1e999",
        b"-3.4e38",
        b"9" * 400,
        b"null",
        b"true",
        b'""',
        b"{}",
        b"[]",
        b"[[1]]",
    ),
    *(b'"\\ud800"', b"\xff\xfe", b"\0", b"\\", b'"', b"\n", b" ", b"=", b",", b"[" * 2000, b'{"a":' * 40),
    *(b'{"value":{}}', b'"9999-12-31T23:59:59-23:59"', b'"0001-01-01T00:00:00"', b"\xff" * 9 + b"\x01"),
]
_TOKEN = re.compile(rb'"[^"]*"|-?[0-9][0-9.e-]*|true')


def damaged(payload: bytes, chance: random.Random) -> Iterator[bytes]:
    """Endless damaged copies: cut short, bits flipped, junk put in, or a value of another kind."""
    tokens = [token.span() for token in _TOKEN.finditer(payload)] or [(0, 1)]
    while True:
        at = chance.randrange(len(payload))
        start, end = chance.choice(tokens)
        yield chance.choice(
            [
                payload[:at],
                payload[:at] + bytes([payload[at] ^ 1 << chance.randrange(8)]) + payload[at + 1 :],
                payload[:at] + chance.choice(_SPLINTERS) + payload[at:],
                payload[:start] + chance.choice(_SPLINTERS) + payload[end:],
                payload[:start] + chance.choice(_SPLINTERS) + payload[end:],
                payload[:at] + chance.randbytes(chance.randrange(12)) + payload[at + 3 :],
            ]
        )
