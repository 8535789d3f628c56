"""The detector's part that has no memory, as an ONNX graph. Any runtime then gives the agent's numbers."""

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.kpca.behaviour import MOST_DOUBT, NormalBehaviour
from kpcamon_agent.formats.onnx import Fields, attribute, batch_of

_BEHAVIOUR, _ANCHORS, _TRAJECTORY = (
    "detector.behaviour.",
    "detector.behaviour.anchors.",
    "detector.trajectory.",
)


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

    def within(self, x: str, low: Floats, high: Floats) -> str:
        return self("Min", self("Max", x, low), high)

    def widened(self, variances: str, added: str) -> str:
        return self("Min", self("Add", variances, added), self("Mul", variances, MOST_DOUBT**2))

    def nearness(self, rows: str, points: str) -> str:
        """Minus the squared distance, but for a term that all points share."""
        return self("Sub", self("Gemm", rows, points, alpha=2.0, transB=1), self.sum(self.square(points), 1))

    def sum(self, x: str, axis: int) -> str:
        return self("ReduceSum", x, np.array([axis]), keepdims=0)


def detector_graph(detector: Detector) -> Fields:
    """In opset 17, for readings (batch, C). It names the model's arrays, and the caller adds them."""
    behaviour, trajectory, node = detector.behaviour, detector.trajectory, _Builder()
    count = len(behaviour.roles)
    moved = node("Sub", "features", _BEHAVIOUR + "mean")
    if behaviour.angles:
        turned = node("Mod", node("Add", node("Mod", moved, 360, fmod=1), 540), 360, fmod=1)
        moved = node("Where", np.isin(np.arange(count), behaviour.angles), node("Sub", turned, 180), moved)
    scaled = node("Div", moved, _BEHAVIOUR + "scale")
    if behaviour.ways:
        centres = _BEHAVIOUR + "ways.centres"
        nearest = node("ArgMax", node.nearness(scaled, centres), axis=1, keepdims=0)
        scaled = node("Sub", scaled, node("Gather", _BEHAVIOUR + "ways.moves", nearest))
    scaled = node.within(scaled, *behaviour.bounds)
    moved, inputs, slopes = scaled, behaviour.explaining, _BEHAVIOUR + "input_slopes"
    if len(inputs):
        excess = node("Gather", node("Sub", scaled, node.within(scaled, *behaviour.range)), inputs, axis=1)
        moved = node("Sub", scaled, node("Mul", node("MatMul", excess, slopes), behaviour.watched * 1.0))
    inside = node.within(moved, *behaviour.range)
    weights, errors, variances = _kernel(
        node, behaviour, inside, node("MatMul", scaled, _BEHAVIOUR + "slopes")
    )
    node("Sub", "features", node("Mul", errors, _BEHAVIOUR + "scale"), name="expected")

    doubts = np.where(behaviour.watched, behaviour.slope_error, behaviour.input_error)
    beyond = node.square(node("Mul", node("Sub", moved, inside), doubts))
    added = node("Max", node("Sub", node("MatMul", beyond, node.square(_BEHAVIOUR + "slopes")), beyond), 0)
    shares = np.square(trajectory.gains[:count]) * behaviour.watched
    node("MatMul", node("Div", node.square(errors), node.widened(variances, added)), shares, name="spe")

    levels, variances = scaled, node("Identity", np.square(behaviour.spread[count:]) + behaviour.rounding)
    if len(inputs):
        levels = node("Sub", scaled, node("MatMul", node("Gather", scaled, inputs, axis=1), slopes))
        added = node("MatMul", node("Gather", beyond, inputs, axis=1), node.square(slopes))
        variances = node.widened(variances, added)
    levels = node(
        "Mul", node("Div", levels, node("Sqrt", variances)), trajectory.gains[count:] * behaviour.watched
    )
    projected = node("MatMul", node("Concat", levels, weights, axis=1), _TRAJECTORY + "components")
    scores = node("Sub", projected, _TRAJECTORY + "centre", name="scores")
    node("MatMul", node.square(scores), node("Div", 1, _TRAJECTORY + "variances"), name="t2")

    outputs = [batch_of("scores", trajectory.centre.size), batch_of("t2"), batch_of("spe")]
    outputs.append(batch_of("expected", count))
    return {"name": "kpcamon", "node": node.nodes, "input": [batch_of("features", count)], "output": outputs}


def _kernel(node: _Builder, behaviour: NormalBehaviour, inside: str, errors: str) -> tuple[str, str, str]:
    """The kernel vectors, and the errors and their variances with the pre-images taken in."""
    anchors, count = behaviour.anchors, len(behaviour.roles)
    x, points = node("Mul", inside, _ANCHORS + "metric"), _ANCHORS + "points"
    logs = node.nearness(x, points)
    variances = np.square(behaviour.spread[:count]) + behaviour.rounding
    if not anchors.curved:
        return node("Softmax", logs, axis=1), errors, node("Identity", variances)
    own = node("Transpose", node("Gather", points, anchors.columns, axis=1))
    reading = node("Unsqueeze", node("Gather", x, anchors.columns, axis=1), np.array([2]))
    undone = node("Mul", own, node("Sub", own, node("Mul", reading, 2)))
    without = node("Softmax", node("Add", node("Unsqueeze", logs, np.array([1])), undone), axis=2)
    preimage, local = (
        node.sum(node("Mul", without, _ANCHORS + name), 2) for name in ("preimage", "local_spread")
    )

    curved, places = np.zeros(count), np.zeros(count, dtype=np.int64)
    curved[anchors.columns], places[anchors.columns] = 1.0, np.arange(len(anchors.curved))
    errors = node("Sub", errors, node("Mul", node("Gather", preimage, places, axis=1), curved))
    change = node("Sub", node.square(node("Gather", local, places, axis=1)), 1)
    varied = node("Add", variances, node("Mul", change, curved * np.square(behaviour.spread[:count])))
    return node("Softmax", logs, axis=1), errors, varied
