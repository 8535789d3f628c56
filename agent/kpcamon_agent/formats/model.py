"""Read a model file. docs/model-format.md describes it."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from google.protobuf.message import DecodeError

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.model_schema import stored_fields
from kpcamon_agent.formats.onnx import DOUBLE, File

FORMAT_VERSION = 3
LARGEST_FILE = 256 * 2**20
VERSION_KEY, MODEL_KEY, HASH_KEY = "kpcamon.format", "kpcamon.model", "kpcamon.sha256"
TENSOR_KEY, BYTES_KEY = "$tensor", "$bytes"
UNSIGNED = "0" * 64


class InlineArray(msgspec.Struct):
    """An array in the JSON. Its bytes are little-endian, and written in base64."""

    type: Literal["float64", "int64", "bool"]
    shape: tuple[int, ...]
    content: bytes = msgspec.field(name=BYTES_KEY)

    @classmethod
    def of(cls, array: Any) -> "InlineArray":
        return cls(array.dtype.name, array.shape, array.astype(array.dtype.newbyteorder("<")).tobytes())

    def array(self) -> np.ndarray:
        return np.frombuffer(self.content, np.dtype(self.type).newbyteorder("<")).reshape(self.shape)


def load_model(path: str | Path) -> Model:
    return parse_model(read_model_file(Path(path)), str(path))


def read_model_file(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: no such model file; check the path, or make one with `kpcamon train`")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is over {LARGEST_FILE >> 20} MiB, too large for a model: check the path")
    return path.read_bytes()


def parse_model(content: bytes, name: str) -> Model:
    remedy = "copy it again from where it was trained, or make a new one with `kpcamon train`"
    try:
        onnx = File.FromString(content)
        metadata = {entry.key: entry.value for entry in onnx.metadata_props}
        version, digest = int(metadata[VERSION_KEY]), metadata[HASH_KEY]
    except (DecodeError, KeyError, ValueError):
        raise InputError(f"{name} is truncated, damaged or not a kpcamon model: {remedy}") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} has model format {version}, newer than format {FORMAT_VERSION} that this kpcamon reads: "
            "upgrade kpcamon here"
        )
    if not isinstance(digest, str) or digest != content_hash(
        content.replace(digest.encode(), UNSIGNED.encode(), 1)
    ):
        raise InputError(f"{name} is damaged (its content does not match its hash): {remedy}")
    try:
        tensors = {tensor.name: _array(tensor) for tensor in onnx.graph.initializer}
        fields = _with_arrays(msgspec.json.decode(metadata[MODEL_KEY]), tensors)
        if version < FORMAT_VERSION:
            from kpcamon_agent.formats.model_upgrades import upgraded  # few gateways need the fitting code

            model = upgraded(fields, version)
        else:
            summary = fields.pop("summary")
            model = msgspec.convert(fields, Model).with_summary(summary)
        stored_fields(model)
        return msgspec.structs.replace(model, id=digest[:16])
    except (
        msgspec.MsgspecError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise InputError(f"{name} is not a sound model ({error}): {remedy}") from None


def content_hash(unsigned: bytes) -> str:
    """The hash of a whole file in which the hash itself is still UNSIGNED."""
    return hashlib.sha256(unsigned).hexdigest()


def _array(tensor: Any) -> Floats:
    if tensor.data_location or tensor.data_type != DOUBLE:
        raise ValueError(f"tensor {tensor.name} is external or not float64")
    array = np.frombuffer(tensor.raw_data, "<f8").reshape(tuple(tensor.dims))
    if not np.isfinite(array).all():
        raise ValueError(f"tensor {tensor.name} is not finite")
    return array


def _with_arrays(fields: Any, tensors: dict[str, Floats]) -> Any:
    if not isinstance(fields, dict):
        return fields
    if isinstance(fields.get(TENSOR_KEY), str):
        return tensors[fields[TENSOR_KEY]]
    if fields.keys() == {"type", "shape", BYTES_KEY}:
        return msgspec.convert(fields, InlineArray).array()
    return {key: _with_arrays(value, tensors) for key, value in fields.items()}
