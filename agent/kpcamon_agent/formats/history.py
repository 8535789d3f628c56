"""A block of the gateway's own history: steps of one asset that follow one another.

A file is MAGIC and then records, as in records.py: one `BlockLayout`, and any number of `BlockSteps`.
The classes here are the format, and change only with MAGIC.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.formats.records import decode_records, encode_records

_NAME = b"kpcamon history "
MAGIC = _NAME + b"1\n"
# A row begins with these, and each column's reading follows. Severity is NaN where the step was not scored,
# and a reading where it was lost.
TIME, SEVERITY, ALARM, READINGS = range(4)


class BlockSensor(Struct):
    name: str
    columns: list[str]
    states: list[str] = []


class BlockLayout(Struct, tag="layout"):
    asset: str
    sensors: list[BlockSensor]


class BlockSteps(Struct, tag="steps"):
    rows: bytes  # little-endian float64


_DECODER = msgspec.msgpack.Decoder(BlockLayout | BlockSteps)


class Block(NamedTuple):
    layout: BlockLayout
    rows: Floats

    @property
    def columns(self) -> list[str]:
        return [column for sensor in self.layout.sensors for column in sensor.columns]


def encode_start(layout: BlockLayout) -> bytes:
    return MAGIC + encode_records(layout)


def encode_steps(rows: bytes) -> bytes:
    return encode_records(BlockSteps(rows))


def decode_block(content: bytes) -> Block:
    """All that comes before any damage. ValueError says why there is nothing."""
    if not content.startswith(MAGIC):
        if content.startswith(_NAME) and len(content) > len(MAGIC):
            raise ValueError("it has a newer format than this agent reads")
        raise ValueError("it is damaged")
    records = [record for record, _ in decode_records(content, len(MAGIC), _DECODER)]
    rows = b"".join(record.rows for record in records if isinstance(record, BlockSteps))
    if not rows or not isinstance(layout := records[0], BlockLayout):
        raise ValueError("it is damaged")
    width = READINGS + sum(len(sensor.columns) for sensor in layout.sensors)
    return Block(layout, np.frombuffer(rows, "<f8").reshape(-1, width))
