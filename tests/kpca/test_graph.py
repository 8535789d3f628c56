"""onnxruntime running the graph equals the agent's NumPy."""

import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from kpcamon.training.kpca.fit import fit_projection
from kpcamon.training.kpca.graph import projection_graph
from tests.kpca.cases import KERNELS, MODELS, bent

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")

MEAN = np.arange(6.0)
WHITENER = np.random.default_rng(0).normal(scale=0.4, size=(6, 5))


def run(fitted, features):
    graph = projection_graph(fitted, MEAN, WHITENER)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(["scores", "t2", "spe"], {"features": features})


@pytest.mark.parametrize("components", [1, 8])
@pytest.mark.parametrize(("kernel", "method"), MODELS, ids=str)
def test_onnxruntime_equals_numpy(kernel, method, components):
    fitted = fit_projection(bent(300) @ WHITENER, kernel, components=components, method=method, n_anchors=64)
    new = bent(200, seed=1) * np.geomspace(1, 100, 200)[:, None]
    for rows in (new, new[:1]):
        for theirs, ours in zip(run(fitted, rows + MEAN), fitted.project(rows @ WHITENER), strict=True):
            assert theirs.shape == ours.shape
            assert_allclose(theirs, ours, rtol=1e-9, atol=1e-9)
    assert all(np.isfinite(output).all() for output in run(fitted, 1e9 * new))


def test_the_graph_holds_each_array_once_under_its_field_name():
    graph = projection_graph(fit_projection(bent(300, 5), KERNELS[0], components=8), MEAN, WHITENER)
    fields = {"anchors", "coefficients", "basis_means", "mean_weights", "variances"}
    names = {f"projection.{field}" for field in fields} | {"whitening.mean", "whitening.matrix"}
    assert {tensor.name for tensor in graph.initializer} == names
    assert graph.ByteSize() < sum(len(tensor.raw_data) for tensor in graph.initializer) + 4096
