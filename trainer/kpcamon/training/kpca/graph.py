"""The projection as an ONNX graph, so that any runtime gives the same scores as the agent."""

import math

import msgspec
import numpy as np
import onnx
from onnx import helper, numpy_helper

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.kpca.kernel import LOWEST_EXPONENT, Kernel, middle
from kpcamon_agent.core.kpca.projection import Projection

ANCHORS = "projection.anchors"


class _Builder:
    """Nodes and initializers, in float64. A number given as an input becomes a constant."""

    def __init__(self, arrays: dict[str, Floats]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers = [numpy_helper.from_array(array, name) for name, array in arrays.items()]

    def __call__(self, op: str, *inputs: str | float, name: str = "", **attributes: object) -> str:
        names = [each if isinstance(each, str) else self.constant(np.array(float(each))) for each in inputs]
        name = name or f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], **attributes))  # type: ignore[arg-type]
        return name

    def constant(self, value: np.ndarray) -> str:
        """A node, so that the initializers are the model's own arrays and nothing else."""
        return self("Constant", value=numpy_helper.from_array(value))

    def squared_lengths(self, rows: str, keepdims: bool = False) -> str:
        return self("ReduceSumSquare", rows, axes=[1], keepdims=int(keepdims))


def projection_graph(projection: Projection, mean: Floats, whitener: Floats) -> onnx.GraphProto:
    """`projection.project((features - mean) @ whitener)` in opset 17, for features (batch, D) in float64.

    The initializers are the projection's own arrays, "projection.<field>", with "whitening.mean" and
    "whitening.matrix". The agent reads those same tensors, so the file holds each of them once.
    """
    fields = msgspec.structs.asdict(projection).items()
    arrays = {f"projection.{name}": value for name, value in fields if isinstance(value, np.ndarray)}
    node = _Builder({"whitening.mean": mean, "whitening.matrix": whitener, **arrays})

    x = node("MatMul", node("Sub", "features", "whitening.mean"), "whitening.matrix")
    own: str | float  # the self-kernel
    if projection.method == "random_features":
        basis, own = _fourier(node, x, len(projection.anchors)), 1.0
    elif projection.kernel.kind == "rbf":
        basis, own = _rbf(node, x, projection), 1.0
    else:
        basis = _bend(node, node("Gemm", x, ANCHORS, transB=1), projection.kernel)
        own = _bend(node, node.squared_lengths(x), projection.kernel)

    centred = node("Sub", basis, "projection.basis_means")
    scores = node("MatMul", centred, "projection.coefficients", name="scores")
    node("MatMul", node("Mul", scores, scores), node("Div", 1.0, "projection.variances"), name="t2")
    toward_mean = node("Mul", node("MatMul", basis, "projection.mean_weights"), -2.0)
    from_mean = node("Add", own, node("Add", toward_mean, projection.grand_mean))
    node("Max", node("Sub", from_mean, node.squared_lengths(scores)), 0.0, name="spe")

    inputs = [_batch_of("features", len(mean))]
    outputs = [_batch_of("scores", projection.n_components), _batch_of("t2"), _batch_of("spe")]
    return helper.make_graph(node.nodes, "kpcamon", inputs, outputs, node.initializers)


def _batch_of(name: str, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["batch", *shape])


def _rbf(node: _Builder, x: str, projection: Projection) -> str:
    origin = node.constant(middle(projection.anchors))
    x, anchors = node("Sub", x, origin), node("Sub", ANCHORS, origin)
    lengths = node("Add", node.squared_lengths(x, keepdims=True), node.squared_lengths(anchors))
    distances = node("Gemm", x, anchors, lengths, alpha=-2.0, transB=1)
    exponents = node("Mul", distances, -projection.kernel.gamma)
    return node("Exp", node("Clip", exponents, LOWEST_EXPONENT, 0.0))


def _bend(node: _Builder, products: str, kernel: Kernel) -> str:
    """A kernel of inner products."""
    if kernel.kind == "linear":
        return products
    inner = node("Add", node("Mul", products, kernel.gamma), kernel.coef0)
    if kernel.kind == "sigmoid":
        return node("Tanh", inner)
    return node("Pow", node("Clip", inner, -kernel.highest_base, kernel.highest_base), kernel.degree)


def _fourier(node: _Builder, x: str, frequencies: int) -> str:
    angles = node("Gemm", x, ANCHORS, transB=1)
    cosines = node("Sin", node("Add", angles, math.pi / 2))  # many runtimes have no Cos in float64
    return node("Mul", node("Concat", node("Sin", angles), cosines, axis=1), math.sqrt(1 / frequencies))
