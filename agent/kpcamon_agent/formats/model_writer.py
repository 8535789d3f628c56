"""Write a model as one ONNX file, as docs/model-format.md describes it."""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from kpcamon_agent import __version__
from kpcamon_agent.core.model import Model
from kpcamon_agent.formats.model import (
    FORMAT_VERSION,
    HASH_KEY,
    MODEL_KEY,
    TENSOR_KEY,
    UNSIGNED,
    VERSION_KEY,
    InlineArray,
    content_hash,
)
from kpcamon_agent.formats.model_graph import detector_graph
from kpcamon_agent.formats.model_schema import stored_fields
from kpcamon_agent.formats.onnx import Fields, File, tensor

# Old enough for any current runtime.
OPSET, IR_VERSION = 17, 8


def serialise(model: Model) -> bytes:
    """The file's bytes. The same model always gives the same bytes."""
    graph = detector_graph(model.detector)
    named = {name for node in graph["node"] for name in node["input"]}
    initializers: list[Fields] = []
    fields = _without_arrays(stored_fields(model), "", named, initializers)

    metadata = {
        VERSION_KEY: str(FORMAT_VERSION),
        MODEL_KEY: msgspec.json.encode(fields).decode(),
        HASH_KEY: UNSIGNED,
    }
    file = File(
        ir_version=IR_VERSION,
        producer_name="kpcamon",
        producer_version=__version__,
        graph=graph | {"initializer": initializers},
        opset_import=[{"domain": "", "version": OPSET}],
        metadata_props=[{"key": key, "value": value} for key, value in metadata.items()],
    )
    file.metadata_props[-1].value = content_hash(file.SerializeToString())
    return bytes(file.SerializeToString())


def _without_arrays(fields: Any, path: str, named: Collection[str], initializers: list[Fields]) -> Any:
    """An array that the graph does not name stays in the JSON, since a runtime warns of an unused one."""
    if isinstance(fields, np.ndarray):
        if path not in named:
            return InlineArray.of(fields)
        initializers.append(tensor(fields, path))
        return {TENSOR_KEY: path}
    if isinstance(fields, dict):
        return {
            key: _without_arrays(value, f"{path}.{key}".lstrip("."), named, initializers)
            for key, value in fields.items()
        }
    return fields
