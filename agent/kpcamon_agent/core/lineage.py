"""What has been accepted as normal since a model was trained."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from kpcamon_agent.core.arrays import Part


class Change(Part, frozen=True):
    """One new baseline. Columns are named, and amounts are in their own units."""

    parent: str  # the id of the model that it was made from
    start: float  # of the stretch that was accepted
    end: float
    steps: int
    kind: Literal["offset", "way of running"]
    moved: dict[str, float] = {}  # noqa: RUF012
    widened: dict[str, float] = {}  # noqa: RUF012 (the factor on a column's limits, or on T²'s or SPE's)
    settings: dict[str, float] = {}  # noqa: RUF012 (new values)
    resting: tuple[str, ...] = ()  # columns that never changed, and are no longer taken for stuck

    def __str__(self) -> str:
        moved = ", ".join(f"{name} {amount:+.3g}" for name, amount in self.moved.items())
        parts = [
            moved and (f"moved {moved}" if self.kind == "offset" else f"added a way of running, at {moved}")
        ]
        parts += [f"{name} is now {value:g}" for name, value in self.settings.items()]
        parts += [f"{name} has {factor:.2g} times its limit" for name, factor in self.widened.items()]
        parts += [f"{name} may now stand still" for name in self.resting]
        return "; ".join(filter(None, parts)) or "nothing had moved"


def total_moved(changes: Sequence[Change]) -> dict[str, float]:
    """Each column's offset from its training, so that wear cannot be accepted away a little at a time."""
    totals: defaultdict[str, float] = defaultdict(float)
    for change in changes:
        for name, amount in change.moved.items() if change.kind == "offset" else ():
            totals[name] += amount
    return dict(totals)
