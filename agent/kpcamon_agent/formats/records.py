"""Records in a file that is only ever appended to.

Each is the length and the CRC-32 of its body, as little-endian uint32, and then the body in MessagePack.
A power cut can tear the last record, and costs no other.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

T = TypeVar("T")
_FRAME = struct.Struct("<II")


def encode_records(*records: msgspec.Struct) -> bytes:
    bodies = map(msgspec.msgpack.encode, records)
    return b"".join(_FRAME.pack(len(body), zlib.crc32(body)) + body for body in bodies)


def decode_records(content: bytes, at: int, decoder: "msgspec.msgpack.Decoder[T]") -> Iterator[tuple[T, int]]:
    """Those from byte `at` up to any damage, each with the place where it ends."""
    view = memoryview(content)
    with suppress(struct.error, msgspec.MsgspecError):
        while True:
            length, checksum = _FRAME.unpack_from(view, at)
            at += _FRAME.size + length
            if zlib.crc32(body := view[at - length : at]) != checksum:
                return
            yield decoder.decode(body), at
