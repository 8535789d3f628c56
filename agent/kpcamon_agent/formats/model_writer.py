"""Write a model as one ONNX file, as docs/model-format.md describes it."""

from typing import Any

import msgspec
import numpy as np

from kpcamon_agent import __version__
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.formats.model import (
    FORMAT_VERSION,
    HASH_KEY,
    MODEL_KEY,
    TENSOR_KEY,
    UNSIGNED,
    VERSION_KEY,
    content_hash,
)
from kpcamon_agent.formats.model_graph import detector_graph
from kpcamon_agent.formats.onnx import File, tensor

# Old enough for any current runtime.
OPSET, IR_VERSION = 17, 8


def serialise(model: Model) -> bytes:
    """The file's bytes. The same model always gives the same bytes."""
    tensors: dict[str, Floats] = {}
    fields = msgspec.to_builtins(model, builtin_types=(np.ndarray,), enc_hook=np.generic.item)
    del fields["id"]
    fields = _without_tensors(fields, "", tensors)

    metadata = {
        VERSION_KEY: str(FORMAT_VERSION),
        MODEL_KEY: msgspec.json.encode(fields).decode(),
        HASH_KEY: UNSIGNED,
    }
    file = File(
        ir_version=IR_VERSION,
        producer_name="kpcamon",
        producer_version=__version__,
        graph=detector_graph(model.detector)
        | {"initializer": [tensor(array, name) for name, array in tensors.items()]},
        opset_import=[{"domain": "", "version": OPSET}],
        metadata_props=[{"key": key, "value": value} for key, value in metadata.items()],
    )
    file.metadata_props[-1].value = content_hash(file.SerializeToString())
    return bytes(file.SerializeToString())


def _without_tensors(fields: Any, path: str, tensors: dict[str, Floats]) -> Any:
    if isinstance(fields, np.ndarray):
        tensors[path] = fields.astype(np.float64)
        return {TENSOR_KEY: path}
    if isinstance(fields, dict):
        return {
            key: _without_tensors(value, f"{path}.{key}".lstrip("."), tensors)
            for key, value in fields.items()
        }
    return fields
