"""Every number that sets how sensitive the detector is. A model stores those that it was trained with."""

from kpcamon_agent.core.arrays import Part


class Constants(Part, frozen=True):
    """Sizes are in standard deviations of a residual, unless they say otherwise."""

    # The newest step's weight in the fast EWMA, which shows a large shift within a few steps.
    fast_weight: float = 0.6
    # And in the slow EWMA. It takes white noise down to a ninth, and forgets a mended fault in 40 steps.
    slow_weight: float = 0.025
    # The baseline averages over this share of the history's length, so the history shows it many times over.
    baseline_span: float = 0.025
    # Tomorrow differs from the history, so a limit stands this many times as far out as held-out steps went.
    margin: float = 1.9
    # However steady a sensor is, a shift of about one deviation is no reason to call anyone out.
    least_shift: float = 1.0

    # A sensor wanders if its held-out baseline has this share of the variance that was fitted. The history
    # then shows only a piece of its range, as it would of a random walk or a season.
    wandering_share: float = 0.35
    # How steeply the allowance for wandering falls away under that share: steady sensors get next to none.
    wandering_power: float = 6.0
    # The baseline of a sensor that wanders may go this many times as far as it was seen to.
    wandering_reach: float = 40.0
    # And a sudden move of this share of that distance is still taken for wandering.
    sudden_share: float = 0.15

    # Transmitters drift and are recalibrated by a few per cent of their reading. That is no alarm...
    tolerance: float = 0.03
    # ...up to this many deviations of the reading itself, as its zero may be far away, like a kelvin's.
    most_tolerated: float = 4.0

    # How wrong one sensor's slope on another may be, out where the history never went.
    slope_error: float = 0.5
    # The kernel serves a sensor only if it cuts the held-out error by this share. Else it is learning noise.
    least_gain: float = 0.1
    # A step of the history that lies this far out is an accident, unless it keeps happening.
    outlier: float = 6.0
    # The live feed is noisier than the history once this share of all moves are among its largest tenth.
    noisy_share: float = 0.22

    def __post_init__(self) -> None:
        if not (0 < self.fast_weight <= 1 and 0 < self.slow_weight <= 1 and self.margin >= 1):
            raise ValueError("weights must be above 0 and up to 1, and the margin 1 or more")
