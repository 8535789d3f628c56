"""An asset's saved state.

A file is MessagePack: [format, CRC-32 of the body, body], where the body is a `SavedAsset`. The classes
here are the format. They are filled from the running objects by field name, and change only with FORMAT.
"""

import zlib
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from kpcamon_agent.core.arrays import Floats

FORMAT = 3
FORMAT_1_MEMORY = "format-1"
_LASTING_PARTS = ("holding", "predictor", "modes")  # of the memory: those that no detector has a say in


class SavedCadence(Struct):
    """For each column: its latest time, when its next sample is due, and its latest interval."""

    last: list[float]
    due: list[float]
    gap: list[float]
    began: float


class SavedOpenStep(Struct):
    rows: dict[float, list[float | bool]]  # by time
    total: list[float]  # sum and number of the values that are no longer in `rows`
    count: list[float]
    holed: bool


class Buffer(Struct):
    released: float  # index of the latest step that was scored
    newest: float  # time of the latest sample
    allowance: float
    cadence: SavedCadence
    open: dict[float, SavedOpenStep]  # by index
    carried: dict[int, tuple[float, float | bool]]  # column → (time, value) for the next step


class Stream(Struct):
    """The samples that are not yet scored, and where their times had got to."""

    buffer: Buffer
    shift: float
    silence: float
    arrival_interval: float = 0.0  # mean seconds between rows that have no payload time; 0 if unknown


class News(Struct):
    number: int
    sensor: str
    reason: str


class SavedSister(Struct):
    """How a new asset differs from the model that it shares."""

    first: list[float] | None = None  # each column's offset in its first steps
    windows: int = 0
    steady: bool = False  # its offsets are still those
    flagged: bool = False  # they have given it an alarm or a warning


class EarlierBaselines(Struct):
    """What format 2 kept of an asset's own models. It is only read, and goes into the asset's logbook."""

    configured_id: str
    model_ids: list[str]  # of which the last was in use


class SavedAsset(Struct, kw_only=True):
    name: str
    model_id: str
    topics: list[str]  # tells which entry an asset came from, where traffic gave its name
    wall: float  # when it was saved
    last_window: float | None

    # These belong to the asset, and hold under any model.
    alarm: bool
    sensor: str = ""  # to blame when the latest alarm was raised
    raised: dict[str, float] = {}  # when each sensor last raised an alarm
    known: list[str] = []  # the sensors that are known to be wrong in this alarm
    news: list[News] = []
    broken_limits: dict[str, str] = {}  # the fixed limits that this alarm has broken, and their sensors
    running: bool = True  # it was being scored, and was neither off nor stale
    earlier_baselines: EarlierBaselines | None = None

    # These hold under the same model alone.
    sister: SavedSister | None = None
    severity: float = 0.0  # against which the alarm's growth is judged
    warning: bool = False
    notices: dict[str, str] = {}  # kind → sensor, which is empty for the whole asset
    monitor: dict[str, bytes]  # the monitor's memory by part, as little-endian float64
    stream: Stream


def encode_state(saved: SavedAsset) -> bytes:
    body = msgspec.msgpack.encode(saved)
    return msgspec.msgpack.encode((FORMAT, zlib.crc32(body), body))


def decode_state(content: bytes) -> SavedAsset:
    """ValueError says why it cannot be used."""
    try:
        version, checksum, body = msgspec.msgpack.decode(content, type=tuple[int, int, bytes])
        if not 1 <= version <= FORMAT:
            raise ValueError(f"it has format {version}, and this agent reads up to {FORMAT}")
        if checksum != zlib.crc32(body):
            raise ValueError("it is damaged")
        fields = msgspec.msgpack.decode(body)
        if version == 1:
            fields = _from_format_1(fields)
        if version <= 2:
            fields = _from_format_2(fields)
        return msgspec.convert(fields, SavedAsset)
    except (msgspec.MsgspecError, KeyError, TypeError):
        raise ValueError("it is damaged") from None


def memory_of(saved: SavedAsset, fresh: dict[str, Floats]) -> dict[str, Floats]:
    """The monitor's memory by part, given that of a new stream.

    What formats 1 and 2 have of the detector's memory belonged to other detectors, and starts afresh.
    Format 1 has one vector, which begins with the held values and ends with the predictor's and the modes'.
    """
    parts = {name: np.frombuffer(numbers, "<f8") for name, numbers in saved.monitor.items()}
    if saved.earlier_baselines is None:
        return parts
    if (vector := parts.get(FORMAT_1_MEMORY)) is None:
        return fresh | {name: parts[name] for name in _LASTING_PARTS if name in parts}
    modes = len(vector) - len(fresh["modes"])
    predictor = modes - len(fresh["predictor"])
    return fresh | {
        "holding": vector[: len(fresh["holding"])],
        "predictor": vector[predictor:modes],
        "modes": vector[modes:],
    }


def _from_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    """An asset that was still taking a baseline by itself counts as new."""
    baselines = {"configured_id": fields.get("configured_id", ""), "model_ids": fields.get("accepted", [])}
    newcomer = fields.get("newcomer")
    is_new = newcomer and newcomer["phase"] in ("trial", "baseline")
    return fields | {"earlier_baselines": baselines, "sister": {} if is_new else None}


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    memory = fields["monitor"]
    stream = fields["timeline"]
    return fields | {
        "alarm": _format_1_alarm(memory, len(stream["inbox"]["cadence"]["last"])),
        "monitor": {FORMAT_1_MEMORY: memory},
        "stream": stream | {"buffer": stream["inbox"]},
    }


def _format_1_alarm(memory: bytes, columns: int) -> bool:
    """Format 1 has the alarm inside one vector, at a place that depends on a model which may be gone.

    After at least 16 numbers for each column come ten averages of drift, which are positive and not
    whole, and then the alarm and four counts.
    """
    vector = np.frombuffer(memory, "<f8")
    whole = vector == np.floor(vector)
    count = whole & (vector >= 0)
    average = ~whole & (vector > 0)
    for at in range(16 * columns + 16, len(vector) - 4):
        if vector[at] <= 1 and average[at - 10 : at].all() and count[at : at + 5].all():
            return bool(vector[at])
    return False
