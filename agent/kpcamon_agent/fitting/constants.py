"""The numbers from which training works out a detector's limits. The limits, not these, are in the model."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Sizes are in standard deviations of a residual, unless they say otherwise."""

    # The share of held-out steps that may pass a limit before the margin. The false alarm budget sets it.
    chance: float = 0.004
    # Tomorrow differs from the history, so a limit stands this many times as far out as held-out steps went.
    margin: float = 1.9
    # A reading's own range is learned less surely than its relation to the others, and gets this much more.
    range_margin: float = 1.2
    # Many sensors seldom stray at once, so their joint limit needs only this margin.
    joint_margin: float = 1.3
    # However steady a sensor is, a shift of about one deviation is no reason to call anyone out.
    least_shift: float = 1.0

    # The newest step's weight in the fast EWMA, which shows a large shift within a few steps.
    fast_weight: float = 0.3
    # And in the slow EWMA. It takes white noise down to a ninth, and forgets a mended fault in 40 steps.
    slow_weight: float = 0.025
    # The baseline averages over this share of the history's length, so the history shows it many times over.
    baseline_span: float = 0.025

    # A residual whose held-out baseline moved by w deviations is not stationary, and the history shows only
    # a piece of its range. Its baseline limit is this times w³ for each sensor of the machine: every further
    # sensor is one more that may change for a harmless reason.
    baseline_gain: float = 4.0
    # But it is no more than this many times w.
    most_baseline_gain: float = 40.0
    # A short history shows less still. One of this many steps gets twice that limit.
    short_history: float = 400.0
    # A sudden move of this share of the baseline limit is still taken for wandering.
    sudden_share: float = 0.1
    # A sudden move of this many standard deviations of the reading itself is never taken for wandering...
    jump: float = 1.0
    # ...unless the healthy history had one of this many. The plant then changes in jumps, as of grade.
    healthy_jump: float = 5.0
    # Transmitters drift and are recalibrated by a few per cent of their reading. That is no alarm...
    tolerance: float = 0.03
    # ...up to this many standard deviations of the reading, as its zero may be far away, like a kelvin's.
    most_tolerated: float = 1.5

    # How wrong a slope on another sensor may be, out where the history never went, as a share of it.
    slope_error: float = 0.5
    # And a slope on an input, which acts on the sensor and did not merely move with it.
    input_slope_error: float = 0.125
    # The largest factor by which that widens a spread.
    most_extrapolation: float = 10.0
    # Where an input is beyond its range, a spread may grow to this share of the reading.
    gross_share: float = 0.25
    # The kernel serves a sensor only if it cuts the held-out error by this share. Else it is learning noise.
    least_gain: float = 0.1
