"""Find the watched tags that drive the others, such as a valve's command, and offer them as inputs.

When a machine stops obeying its command, the command is the one tag that disagrees with all the rest, so it
gets the blame. As an input it is taken as given, and the blame goes to the reading that fell short.
"""

import re
import shlex
from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from kpcamon.history.names import words_of
from kpcamon.text.wording import listed
from kpcamon_agent.core.arrays import Bools, Floats

_COMMAND = re.compile(
    r"\b(cmd|command\w*|demand\w*|dmd|request\w*|ref|reference|target|sp|spt|stpt|sollwert|throttle)\b"
    r"|\b(op|mv|(pid|control\w*) (out|output|signal))$|\b(valve|damper|load)( \d+)?( pct| percent| opening)?$"
)
# Beside its command, a valve's position is the reading that shows it sticking. Alone, it stands in for one.
_POSITION = re.compile(r"\b(valve|damper|vane)( \d+)? (pos|position)\b")
# What shows a machine's condition must stay watched, whatever follows it.
_CONDITION = re.compile(r"\b(vib|accel|temp|bearing)")
_EXPLAINED = 0.25  # the r² from which one tag has to do with another
_LAGS = 1, 2, 4, 8  # steps
_LEAD = 0.7  # what a tag leaves unexplained of another's future, as a share of what it leaves of its past
_MOST_STEPS, _MOST_CELLS = 5000, 400_000


def offer_of_inputs(values: Floats, sensors: Sequence[str], roles: Sequence[str]) -> str | None:
    """`values` (n, C) are steps in order, and `sensors` and `roles` are those of each column."""
    names = np.array(sensors)
    watched = np.array(roles) == "sensor"
    drivers = _drivers(values, sensors, watched)
    if not drivers.any():
        return None
    offered = list(dict.fromkeys(names[drivers].tolist()))
    # Naming any input replaces those that were recognised, so they are named too.
    inputs = dict.fromkeys([*names[np.array(roles) == "input"].tolist(), *offered])
    options = " ".join(f"--input {shlex.quote(name)}" for name in inputs)
    return (
        f"Other sensors follow {listed(offered)}, which may be better as an input. A fault is easily blamed "
        "on the tag that drives the machine, rather than on the reading that fails to follow it. An input is "
        f"never blamed, and is not itself watched. If that suits, retrain with {options}."
    )


def _drivers(values: Floats, sensors: Sequence[str], watched: Bools) -> Bools:
    """A tag that is named as a command and that a sensor follows, or one that moves before all that do."""
    words = [words_of(name) for name in sensors]
    commands = np.array([bool(_COMMAND.search(each)) for each in words])
    if not commands.any():
        commands = np.array([bool(_POSITION.search(each)) for each in words])
    conditions = np.array([bool(_CONDITION.search(each)) for each in words])
    related, leads = _relations(values)
    followers = related & (watched & ~commands)
    first_movers = (followers.sum(axis=1) >= 2) & (leads | ~related).all(axis=1)
    drivers: Bools = watched & ((commands & followers.any(axis=1)) | (first_movers & ~conditions))
    return drivers


def _relations(values: Floats) -> tuple[Bools, Bools]:
    """(C, C): whether two columns have to do with each other, and whether the row's moves before the other.

    Readings that merely share a load tell as much of each other's past as of their future.
    """
    latest = values[-min(_MOST_STEPS, max(_MOST_CELLS // values.shape[1], 200)) :]
    ranks = rankdata(latest, axis=0) - (len(latest) + 1) / 2
    ranks = (ranks / np.linalg.norm(ranks, axis=0).clip(1e-9)).astype(np.float32)
    related = np.square(ranks.T @ ranks) > _EXPLAINED
    leads = np.zeros_like(related)
    for lag in _LAGS:
        future = np.square(ranks[:-lag].T @ ranks[lag:])
        related |= np.maximum(future, future.T) > _EXPLAINED
        leads |= 1 - future < _LEAD * (1 - future.T)
    np.fill_diagonal(related, False)
    return related, leads
