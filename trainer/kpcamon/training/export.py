"""Write a model as one ONNX file, as docs/model-format.md describes it."""

from typing import Any

import msgspec
import numpy as np
from onnx import helper, numpy_helper

from kpcamon.training.kpca.graph import detector_graph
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

# The newest versions that `onnx` would write are refused by current runtimes.
OPSET, IR_VERSION = 17, 8


def serialise(model: Model) -> bytes:
    """The file's bytes. The same model always gives the same bytes."""
    tensors: dict[str, Floats] = {}
    fields = msgspec.to_builtins(model, builtin_types=(np.ndarray,))
    del fields["id"]
    fields = _without_tensors(fields, "", tensors)

    graph = detector_graph(model.detector)
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in tensors.items())
    file = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="kpcamon",
        producer_version=__version__,
    )
    described = msgspec.json.encode(fields).decode()
    helper.set_model_props(file, {VERSION_KEY: str(FORMAT_VERSION), MODEL_KEY: described, HASH_KEY: UNSIGNED})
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
