"""The detector's part that has no memory, as an ONNX graph. Any runtime then gives the agent's numbers."""

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.kpca.kernels import HIGHEST_POWER, Kernel
from kpcamon_agent.core.kpca.projection import Projection
from kpcamon_agent.core.residuals.behaviour import NormalBehaviour
from kpcamon_agent.formats.onnx import Fields, attribute, batch_of

_BEHAVIOUR = "detector.behaviour."
_REGRESSION = "detector.behaviour.regression."
_PROJECTION = "detector.kernel.projection."


class _Builder:
    """Nodes in float64. An input is a name, or else a number or an array, which becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[Fields] = []

    def __call__(
        self, op: str, *inputs: str | float | np.ndarray, name: str = "", **attributes: float | np.ndarray
    ) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = name or f"{op.lower()}_{len(self.nodes)}"
        given = [attribute(*each) for each in attributes.items()]
        self.nodes.append({"op_type": op, "input": names, "output": [name], "attribute": given})
        return name

    def _constant(self, value: float | np.ndarray) -> str:
        """A node, so that the initializers are the model's own arrays and nothing else."""
        array = value if isinstance(value, np.ndarray) else np.array(float(value))
        return self("Constant", value=array)

    def square(self, x: str) -> str:
        return self("Mul", x, x)

    def within(self, x: str, low: Floats | float, high: Floats | float) -> str:
        return self("Min", self("Max", x, low), high)

    def products(self, rows: str, points: str) -> str:
        return self("Gemm", rows, points, transB=1)

    def nearness(self, rows: str, points: str) -> str:
        """Minus the squared distance, but for the rows' own squared length."""
        return self("Sub", self("Mul", self.products(rows, points), 2), self.sum(self.square(points), 1))

    def columns(self, x: str, which: np.ndarray) -> str:
        return self("Gather", x, which.astype(np.int64), axis=1)

    def sum(self, x: str, axis: int, keep: bool = False, name: str = "") -> str:
        return self("ReduceSum", x, np.array([axis], dtype=np.int64), keepdims=int(keep), name=name)


def detector_graph(detector: Detector) -> Fields:
    """`Detector.examine` in opset 17, for readings (batch, C). The caller adds the arrays that it names."""
    node, behaviour = _Builder(), detector.behaviour
    scaled = _scaled(node, behaviour)
    residuals, for_kernel = _compare(node, behaviour, scaled)
    if detector.shifts.any():
        shifts = detector.shifts / behaviour.scale
        tolerated = node.within(residuals, -shifts, shifts)
        residuals, for_kernel = _compare(node, behaviour, node("Sub", scaled, tolerated))
        residuals = node("Add", residuals, tolerated)
    node("Sub", "features", node("Mul", residuals, _BEHAVIOUR + "scale"), name="expected")
    projection = detector.kernel.projection
    _project(node, projection, node("Mul", for_kernel, "detector.kernel.weights"))

    count = len(behaviour.roles)
    outputs = [batch_of("scores", projection.n_components), batch_of("t2"), batch_of("spe")]
    outputs.append(batch_of("expected", count))
    return {"name": "kpcamon", "node": node.nodes, "input": [batch_of("features", count)], "output": outputs}


def _scaled(node: _Builder, behaviour: NormalBehaviour) -> str:
    moved = node("Sub", "features", _BEHAVIOUR + "mean")
    if behaviour.angles:
        is_angle = np.isin(np.arange(len(behaviour.roles)), behaviour.angles)
        turned = node("Mod", node("Add", node("Mod", moved, 360, fmod=1), 540), 360, fmod=1)
        moved = node("Where", is_angle, node("Sub", turned, 180), moved)
    scaled = node("Div", moved, _BEHAVIOUR + "scale")
    if behaviour.added_modes:
        nearest = node(
            "ArgMax", node.nearness(scaled, _BEHAVIOUR + "added_modes.centres"), axis=1, keepdims=0
        )
        scaled = node("Sub", scaled, node("Gather", _BEHAVIOUR + "added_modes.moves", nearest))
    return node.within(scaled, *behaviour.bounds)


def _compare(node: _Builder, behaviour: NormalBehaviour, scaled: str) -> tuple[str, str]:
    """The residuals given the other columns, and the rows as the kernel PCA takes them."""
    moved = scaled
    if len(behaviour.explaining):
        excess = node.columns(
            node("Sub", scaled, node.within(scaled, *behaviour.range)), behaviour.explaining
        )
        by_inputs = node("MatMul", excess, _BEHAVIOUR + "input_slopes")
        moved = node("Sub", scaled, node("Mul", by_inputs, behaviour.watched * 1.0))
    inside = node.within(moved, *behaviour.range)
    residuals = node("MatMul", scaled, _BEHAVIOUR + "slopes")
    if behaviour.regression.curved:
        residuals = node("Sub", residuals, _corrections(node, behaviour, inside))
    return residuals, node("Where", behaviour.watched, moved, inside)


def _corrections(node: _Builder, behaviour: NormalBehaviour, inside: str) -> str:
    """(batch, C): the kernel regression's, and 0 for a column that is not curved."""
    curved, points = behaviour.regression.columns, _REGRESSION + "points"
    x = node("Mul", inside, _REGRESSION + "metric")
    own = node("Transpose", node.columns(points, curved))
    reading = node("Unsqueeze", node.columns(x, curved), np.array([2], dtype=np.int64))
    left_out = node("Mul", own, node("Sub", own, node("Mul", reading, 2)))
    with_all = node("Unsqueeze", node.nearness(x, points), np.array([1], dtype=np.int64))
    weights = node("Softmax", node("Add", with_all, left_out), axis=2)
    corrections = node.sum(node("Mul", weights, _REGRESSION + "corrections"), 2)

    is_curved, places = np.zeros(len(behaviour.roles)), np.zeros(len(behaviour.roles), dtype=np.int64)
    is_curved[curved] = 1.0
    places[curved] = np.arange(len(curved))
    return node("Mul", node.columns(corrections, places), is_curved)


def _project(node: _Builder, projection: Projection, x: str) -> None:
    """The outputs scores, t2 and spe, by the formulas in `Projection`."""
    kernel, anchors = projection.kernel, _PROJECTION + "anchors"
    own: str | float = 1.0
    if projection.method == "random_features":
        angles = node.products(x, anchors)
        # ONNX Runtime has no cosine in float64.
        waves = node("Sin", node("Concat", angles, node("Add", angles, np.pi / 2), axis=1))
        basis = node("Mul", waves, len(projection.anchors) ** -0.5)
    elif kernel.kind == "rbf":
        nearness = node("Sub", node.nearness(x, anchors), node.sum(node.square(x), 1, keep=True))
        basis = node("Exp", node("Mul", node("Min", nearness, 0), kernel.gamma))
    else:
        basis = _of_products(node, kernel, node.products(x, anchors))
        own = _of_products(node, kernel, node.sum(node.square(x), 1))

    centred = node("Sub", basis, _PROJECTION + "basis_means")
    squares = node.square(node("MatMul", centred, _PROJECTION + "coefficients", name="scores"))
    node.sum(node("Div", squares, _PROJECTION + "variances"), 1, name="t2")
    with_mean = node.sum(node("Mul", basis, _PROJECTION + "mean_weights"), 1)
    from_mean = node("Add", node("Sub", own, node("Mul", with_mean, 2)), projection.grand_mean)
    node("Max", node("Sub", from_mean, node.sum(squares, 1)), 0, name="spe")


def _of_products(node: _Builder, kernel: Kernel, products: str) -> str:
    if kernel.kind == "linear":
        return products
    inner = node("Add", node("Mul", products, kernel.gamma), kernel.coef0)
    if kernel.kind == "sigmoid":
        return node("Tanh", inner)
    highest = HIGHEST_POWER ** (1 / kernel.degree)
    return node("Pow", node.within(inner, -highest, highest), kernel.degree)
