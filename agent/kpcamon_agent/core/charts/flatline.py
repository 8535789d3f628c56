"""A lively sensor whose reading has stopped changing."""

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State
from kpcamon_agent.core.charts import Charted


class FlatlineChart(Part, frozen=True):
    """A sensor that rested in its history, like a damper or a lab value, may rest for as long as it likes."""

    lively: Bools  # (C,)
    limits: Floats  # steps without a change
    usual_change: Floats  # from one step to the next. Rounded more coarsely than that, a reading may rest
    low: Floats  # a reading beyond these is at an end of its range, like a valve that is wide open
    high: Floats

    def may_stick(self, readings: Floats, rounded_to: Floats | None) -> Bools:
        """Where a reading that does not change is stuck."""
        free = self.lively & (readings > self.low) & (readings < self.high)
        return free if rounded_to is None else free & (rounded_to < self.usual_change)

    def start(self) -> Start:
        return {}

    def advance(self, state: State, series: Floats, judged: Bools) -> Charted:
        """The series is the number of steps since each reading last changed."""
        return Charted(series * judged / self.limits)
