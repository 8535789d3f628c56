"""Find the long faults in a machine's history: a sensor left its baseline, and a repair brought it back."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from kpcamon.history.events import FAILURE, NORMAL, OVERHAUL, Event
from kpcamon.training.dataset.baselines import CLEAR, LASTING, SLIP
from kpcamon.training.dataset.blocks import Blocks, Residual
from kpcamon.training.dataset.cleaning import FAR_OUT, ROUTINE_SHARE, ROUTINE_TIMES
from kpcamon.training.dataset.shapes import BACK, NEAR, find_jumps, rise_to, scatter
from kpcamon_agent.core.arrays import Floats, stretches

MOST_FAULTY = 0.4  # of the history; what lasts longer cannot be told from the healthy state
_MARGIN = 0.3  # of its length is added in front of a rise, since wear begins before it can be seen


class Fault(NamedTuple):
    onset: float
    time: float  # of the failure: as the log has it, or else its last step
    end: float
    why: Literal["abnormal", "wear", "failure"]
    column: int | None = None  # that showed it; None if nothing was to be seen beforehand
    height: float = 0.0  # by which that column was off at the end

    def ends_at(self, restarts: Floats) -> bool:
        """Whether it is wear after which the machine stood, and started again within a week."""
        return self.why == "wear" and bool(((restarts > self.end) & (restarts < self.end + LASTING)).any())


def find_faults(blocks: Blocks, events: list[Event], unlogged: bool) -> list[Fault]:
    """The faults of the sensor that shows them most clearly.

    They also move the residuals of other sensors, so those are left for another round.
    The rise before each failure in `events` is looked for, and with `unlogged` any other fault as well.
    """
    plainest = []
    clearest = 0.0
    for column in blocks.suspects():
        residual = Residual(blocks, column, curved=False)  # a curve would bend to a large fault, and hide it
        logged = [_led_up_to(residual, event, events) for event in events if event.kind == FAILURE]
        faults = [fault for fault in logged if fault]
        if unlogged and not faults:
            faults = [fault for fault in _repaired(residual) if not _called_normal(fault, events)]
        highest = max((fault.height for fault in faults), default=0.0)
        clarity = highest * residual.agreement(residual.series) / (scatter(np.diff(residual.series)) + 1e-30)
        if clarity > clearest:
            plainest = [fault for fault in faults if fault.height > BACK * highest]
            clearest = clarity
    return plainest


def joined(faults: list[Fault], new: Fault) -> list[Fault]:
    """In time order. Two that overlap are one fault, seen by two sensors or in the log as well."""
    apart = []
    for old in faults:
        two_failures = old.why == new.why == "failure" and old.time != new.time
        if two_failures or old.onset > new.end or new.onset > old.end:
            apart.append(old)
            continue
        told = new if new.why == "failure" else old
        column = new.column if old.column is None else old.column
        new = told._replace(onset=min(old.onset, new.onset), end=max(old.end, new.end), column=column)
    return sorted([*apart, new], key=lambda fault: fault.time)


def _called_normal(fault: Fault, events: list[Event]) -> bool:
    return any(each.kind == NORMAL and each.time <= fault.end and each.end >= fault.onset for each in events)


def _repaired(residual: Residual) -> list[Fault]:
    """What ended in a sudden return to the level from before it, and is not routine."""
    blocks = residual.blocks
    series = median_filter(residual.series, NEAR, mode="nearest")
    faults = []
    healthy = np.ones(len(series), dtype=bool)
    block_seconds = np.median(np.diff(residual.times))  # of running, so a stop makes no fault longer
    for block, top, base in find_jumps(residual.series):
        if not (rise := rise_to(series[:block], top, base)):
            continue
        onset, gradual = rise
        first = int(residual.firsts[onset - 1] + blocks.counts.min())  # after the last healthy block
        stop = residual.first_after(block)
        start, end = float(blocks.times[first]), float(blocks.times[stop - 1])
        length = block - onset
        brief = length * block_seconds < LASTING and length < ROUTINE_SHARE * len(series)
        if length < NEAR or brief:
            continue  # left to cleaning, which looks at single steps
        if gradual:
            faults.append(
                Fault(start - _MARGIN * (end - start), end, end, "wear", residual.column, abs(top - base))
            )
        elif not blocks.many_moved(slice(first, stop), slice(stop, 2 * stop - first)):
            faults.append(Fault(start, end, end, "abnormal", residual.column, abs(top - base)))
        else:
            continue
        healthy[onset : block + 1] = False
    if not faults or len(faults) >= ROUTINE_TIMES or healthy.mean() < 1 - MOST_FAULTY:
        return []
    # Wear may still be under way at the end, where it is a trend's to describe.
    if series[-1] != np.median(series) and (rise := rise_to(series, series[-1], float(np.median(series)))):
        healthy[rise[0] :] = False
    # A repair leaves a small step, which is no wandering. So that is measured between the faults.
    wandering = np.sqrt(np.mean([series[each].var() for each in stretches(healthy)]))
    least_wear = FAR_OUT if wandering < residual.noise() else CLEAR
    return [
        each for each in faults if each.height > wandering * (least_wear if each.why == "wear" else CLEAR)
    ]


def _led_up_to(residual: Residual, failure: Event, events: list[Event]) -> Fault | None:
    """From the onset of the rise before a logged failure, until the sensor is back or is overhauled."""
    series = median_filter(residual.series, NEAR, mode="nearest")
    times = np.append(residual.blocks.times[residual.firsts], np.inf)
    overhauls = [event for event in events if event.kind == OVERHAUL]
    since = max((each.end for each in overhauls if each.time < failure.time - SLIP), default=-np.inf)
    first, stop = np.searchsorted(times, [since, failure.time]).tolist()
    if stop - first < 3 * NEAR:
        return None
    base = float(np.median(series[first : (first + stop) // 2]))
    # The log may be a little late, so that the last block is already one of the repaired machine.
    peak = stop - NEAR + int(np.abs(series[stop - NEAR : stop] - base).argmax())
    height = float(series[peak]) - base
    if not height or not (rise := rise_to(series[first : peak + 1], series[peak], base)):
        return None
    onset = float(times[first + rise[0]])
    onset -= _MARGIN * (float(times[peak]) - onset)
    back = np.append((series[stop:] - base) / height < BACK, True)
    end = min([times[stop + back.argmax()], *(each.time for each in overhauls if each.time >= failure.time)])
    return Fault(onset, failure.time, float(np.nextafter(end, 0)), "failure", residual.column, abs(height))
