"""One machine's present state. Nothing reads as healthy unless it was watched."""

import itertools
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from kpcamon.evaluation.episodes import ALARM, DEAD, GAP, WARNING, Episode
from kpcamon.reporting.kinds import BLIND_NOTICES
from kpcamon.reporting.machines import MachineHistory
from kpcamon.reporting.narrator import Narrator
from kpcamon.text.wording import count, listed, percent
from kpcamon_agent.core.model import Model

# A healthy verdict needs this many scored steps, and allows this share of blind time or of estimated steps.
LEAST_STEPS, MOST_BLIND = 30, 0.05
_BLIND = (GAP, "stale", "warming_up", "running_while_off")

Level = Literal["alarm", "caution", "blind", "healthy", "model"]
LEVELS: dict[str, Level] = {  # of each state, most urgent first
    "In alarm": "alarm",
    "Warning": "caution",
    "Condition unknown": "blind",
    "Condition uncertain": "blind",
    "No alarm now": "caution",
    "Drifting": "caution",
    "Healthy": "healthy",
}


class Standing(NamedTuple):
    machine: MachineHistory
    state: str  # one of LEVELS
    reason: str
    episode: Episode | None = None  # the alarm or warning that is on

    @property
    def urgency(self) -> tuple[int, float]:
        return [*LEVELS].index(self.state), -self.episode.severity if self.episode else 0.0


def standing_of(machine: MachineHistory, model: Model, narrator: Narrator) -> Standing:
    timeline, where, steps = narrator.timeline, narrator.where(machine.runs[-1]), machine.recent_steps
    if on := machine.standing(ALARM):
        return Standing(machine, "In alarm", f"check {narrator.sensor(on[-1])}{where}", on[-1])
    doubt = _doubt(machine, model, narrator)
    if on := machine.standing(WARNING):
        reason = f"plan a look at {narrator.sensor(on[-1])}{where}"
        return Standing(machine, "Warning", reason + f"; but {doubt}" * bool(doubt), on[-1])
    if blind := machine.standing(*BLIND_NOTICES):
        return Standing(machine, "Condition unknown", narrator.state(blind[0]))
    if steps < LEAST_STEPS:
        some = f"only {count(steps, 'step')}" if steps else "none"
        return Standing(
            machine, "Condition unknown", f"{some} of {_lately(machine, narrator)} could be scored"
        )
    if doubt:
        return Standing(machine, "Condition uncertain", f"no alarm now, but {doubt}")
    alarms = machine.of_kind(ALARM)
    quiet = timeline.length(machine.end - alarms[-1].end) if alarms else ""
    if alarms and not _mended(machine, alarms, timeline.period):
        return Standing(machine, "No alarm now", f"the last one{where} ended only {quiet} before the end")
    if machine.time_to_limit >= 0:
        return Standing(machine, "Drifting", f"no alarm now{where}, but heading for one")
    reason = f"no alarm in the last {quiet}" if alarms else "no alarm was raised"
    return Standing(machine, "Healthy", reason + ", and now switched off" * bool(machine.standing("off")))


def often_lost(machine: MachineHistory, model: Model) -> list[str]:
    often = np.flatnonzero(machine.recent_estimates > MOST_BLIND * machine.recent_steps)
    return [model.sensors[each].name for each in often]


def _mended(machine: MachineHistory, alarms: list[Episode], period: float) -> bool:
    """It has been watched since the last alarm for longer than that lasted, and than they usually rest."""
    rests = [later.start - earlier.end for earlier, later in itertools.pairwise(alarms)]
    enough = max(alarms[-1].seconds, 2 * median(rests or [0]), LEAST_STEPS * period)
    return alarms[-1].end <= machine.recent or machine.watched(alarms[-1].end) >= enough


def _lately(machine: MachineHistory, narrator: Narrator) -> str:
    recent = f"the last {narrator.timeline.length(machine.end - machine.recent)}"
    return (recent if machine.recent > machine.start else "this history") + narrator.where(machine.runs[-1])


def _doubt(machine: MachineHistory, model: Model, narrator: Narrator) -> str:
    """The first reason, if there is one, why the absence of an alarm proves little."""
    whole, lately = machine.end - machine.recent, _lately(machine, narrator)
    off, blind = (machine.seconds(kinds, machine.recent) for kinds in (["off"], _BLIND))
    if on := machine.standing(*BLIND_NOTICES) or machine.standing(*_BLIND):
        return f"at the end {narrator.state(on[0])}"
    if dead := machine.standing(DEAD):
        others = f", and {count(len(dead) - 1, 'more sensor')} too" * (len(dead) > 1)
        return narrator.state(dead[0]) + others
    if blind > MOST_BLIND * (whole - off):
        return f"{percent(1 - machine.watched(machine.recent) / whole)} of {lately} was not watched"
    if off > whole / 2:
        return f"the machine was off for {percent(off / whole)} of {lately}"
    if (frozen := machine.seconds(["frozen"], machine.recent)) > MOST_BLIND * (whole - off):
        return f"a sensor was frozen for {percent(frozen / whole)} of {lately}"
    lost = often_lost(machine, model)
    return f"{listed(lost, 2)} went unwatched for part of {lately}" if lost else ""
