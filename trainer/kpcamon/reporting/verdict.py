"""What the report says first. Nothing reads as healthy unless it was watched."""

from collections import Counter
from typing import Literal, NamedTuple

import numpy as np

from kpcamon.reporting import learned
from kpcamon.reporting.episodes import STILL_ON, SWITCHED_OFF
from kpcamon.reporting.findings import SILENT, Findings, Outcome
from kpcamon.reporting.phrases import interval, percent, readings
from kpcamon.text.wording import count, duration, listed
from kpcamon.training.summary import Summary
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import OFF, SCORING, STALE, UNKNOWN_MODE, WARMING_UP

# A healthy verdict needs this many scored steps, and allows this share of blind time or of estimated steps.
LEAST_STEPS, MOST_BLIND = 30, 0.05
_SLIGHT = 2.0  # the severity up to which a rare alarm may be chance
_UNWATCHED = {
    STALE: "too few sensors were reporting",
    SILENT: "there is no data",
    OFF: "the machine was switched off",
    WARMING_UP: "the monitor was warming up",
}

Level = Literal["alarm", "caution", "blind", "healthy", "model"]


class Verdict(NamedTuple):
    level: Level
    headline: str
    sentences: list[str]
    facts: list[tuple[str, str]]  # a figure, and what it is


def of_model(model: Model, summary: Summary) -> Verdict:
    seconds = summary.learned_from * model.grid.period
    length = duration(seconds) if summary.timed else count(summary.learned_from, "row")
    false_alarms, figures = learned.false_alarms(summary)
    sentences = [
        f"It learned how {count(len(model.sensors), 'sensor')} behave together from {length} of running. "
        + false_alarms,
        "No history was scored, so this page says nothing about the machine's present condition.",
        *learned.caveats(summary),
    ]
    facts = [(f"{len(model.sensors):,}", "sensors watched"), (length, "learned from"), *figures]
    return Verdict("model", "What this model learned", sentences, facts)


def of_history(found: Findings, summary: Summary) -> Verdict:
    timeline, seconds, episodes = found.timeline, found.seconds, found.episodes.table
    current = [found.outcomes[run] for run in found.current]
    level, headline = _judge(found, current)
    sentences = [*_alarms(found, summary.budget), *_outlook(found, current), *_blind_spots(found, current)]
    if level == "healthy":
        sentences.insert(0, "The sensors agreed with the healthy behaviour that the model learned.")
        sentences += learned.caveats(summary)
    facts = [
        (timeline.length(seconds.sum()), "of history"),
        (percent(seconds[SCORING] / seconds.sum()), "of it watched"),
    ]
    if found.scored_steps:
        facts.append((f"{len(episodes):,}", "alarm" if len(episodes) == 1 else "alarms"))
        facts.append((percent(found.alarm_steps / found.scored_steps), "of watched time in alarm"))
    return Verdict(level, headline, sentences, facts)


def _judge(found: Findings, current: list[Outcome]) -> tuple[Level, str]:
    episodes, doubt = found.episodes.table, _doubt(found, current)
    if in_alarm := sum(outcome.alarm for outcome in current):
        if len(current) > 1:
            return "alarm", f"{in_alarm:,} of {len(current):,} runs end{'s' * (in_alarm == 1)} in alarm"
        return "alarm", f"In alarm: check {found.model.sensors[int(_leading(found)['sensors'][0])].name}"
    if len(episodes):
        if episodes[episodes["end"].argmax()]["ending"] == SWITCHED_OFF:
            return "alarm", "The last alarm ended only because the machine was switched off"
        headline = f"{count(len(episodes), 'alarm')}, no longer on at the end"
        return "caution", f"{headline}; but {doubt}" if doubt else headline
    if not found.scored_steps:
        return "blind", "Condition unknown: none of this history could be scored"
    if found.scored_steps < LEAST_STEPS:
        return "blind", f"Condition unknown: only {count(found.scored_steps, 'step')} could be scored"
    if doubt:
        return "blind", f"Condition uncertain: no alarm, but {doubt}"
    if any(outcome.time_to_limit >= 0 for outcome in current):
        return "caution", "No alarm yet, but drifting towards one"
    return "healthy", "Healthy: no alarm was raised"


def _doubt(found: Findings, current: list[Outcome]) -> str:
    """The first reason, if there is one, why the absence of an alarm proves little."""
    seconds = found.seconds
    running = seconds.sum() - seconds[OFF]
    unseen = sum(not outcome.seconds[SCORING] for outcome in found.outcomes)
    missing = {
        *_often_lost(found),
        *(name for each in current if each.state == SCORING for name in each.lost),
    }
    if seconds[SCORING] < (1 - MOST_BLIND) * running:
        return f"{percent(1 - seconds[SCORING] / seconds.sum())} of the time was not watched"
    if any(outcome.state in (STALE, WARMING_UP) for outcome in current):
        return "the end of the history could not be scored"
    if unseen:
        return f"{count(unseen, 'run')} could not be scored"
    if seconds[OFF] > running:
        return f"the machine was off {percent(seconds[OFF] / seconds.sum())} of the time"
    return f"{count(len(missing), 'sensor')} went unwatched" if missing else ""


def _leading(found: Findings) -> np.void:
    """The episode to speak of: the one that is on at the end, or else the worst."""
    episodes, timeline = found.episodes.table, found.timeline
    on = (episodes["ending"] == STILL_ON) & np.isin(timeline.locate(episodes["start"])[0], found.current)
    among = episodes[on] if on.any() else episodes
    leading: np.void = among[among["severity"].argmax()]
    return leading


def _alarms(found: Findings, budget: float) -> list[str]:
    model, timeline, episodes = found.model, found.timeline, found.episodes.table
    if not len(episodes):
        return []
    one, worst = _leading(found), episodes["severity"].max()
    which = "The alarm" if len(episodes) == 1 else "The worst alarm"
    if one["severity"] < worst:
        which = "The latest alarm" if len(found.current) == 1 else "The worst of these alarms"
    lasted = timeline.length(one["end"] - one["start"] + timeline.period)
    ending = f"was still on at the end, {lasted} later" if one["ending"] == STILL_ON else f"lasted {lasted}"
    value, expected = readings(one["value"], one["expected"])
    sentences = [
        f"{which} began at {timeline.at(one['start'])} and {ending}. "
        f"Most to blame is {model.columns[int(one['column'])][1]}: at its worst it read {value}, where a "
        f"healthy machine would read {expected}."
    ]
    if model.mode_names:
        mode = model.mode_names[int(one["mode"])]
        known = mode != UNKNOWN_MODE
        sentences[0] += f" It looks like “{mode}”." if known else " It is like no fault that the model knows."
    if len(episodes) > 1:
        first = Counter(model.sensors[int(sensor)].name for sensor in episodes["sensors"][:, 0])
        most = listed([f"{name} ({count(number, 'alarm')})" for name, number in first.most_common()], 3)
        sentences.append(f"Most often to blame: {most}.")
    if found.alarm_steps <= budget * found.scored_steps and worst < _SLIGHT and one["ending"] != STILL_ON:
        sentences.append(
            f"Alarms this slight and this rare can be chance: a healthy machine is allowed to be in alarm "
            f"{percent(budget)} of the time."
        )
    return sentences


def _outlook(found: Findings, current: list[Outcome]) -> list[str]:
    sentences, several = [], len(current) > 1
    if drifting := [each for each in current if each.time_to_limit >= 0 and not each.alarm]:
        first = min(drifting, key=lambda each: each.time_to_limit)
        left = found.timeline.length(max(first.time_to_limit, found.timeline.period))
        sentences.append(
            f"At the end{f' of run {first.name}' * several}, drift is rising steadily. "
            f"At that rate it reaches its limit in about {left}."
        )
    if not several and current[0].prediction is not None:
        sentences.append(
            f"The latest estimate of {found.model.target} is {interval(*current[0].prediction)}."
        )
    return sentences


def _blind_spots(found: Findings, current: list[Outcome]) -> list[str]:
    seconds, sentences = found.seconds, []
    spots = [
        f"for {found.timeline.length(seconds[state])} {why}"
        for state, why in _UNWATCHED.items()
        if seconds[state] > (state == WARMING_UP) * 0.01 * seconds.sum()
    ]
    if spots:
        sentences.append(f"Not watched: {'; '.join(spots)}.")
    if len(current) == 1 and current[0].state != SCORING:
        sentences.append(f"At the end {_UNWATCHED[current[0].state]}, so its present condition is unknown.")
    lost = dict.fromkeys(
        [*found.absent, *_often_lost(found), *(name for each in current for name in each.lost)]
    )
    if lost:
        sentences.append(
            f"Missing for long or at the end, so a fault there could go unseen: {listed([*lost])}."
        )
    return sentences


def _often_lost(found: Findings) -> list[str]:
    often = np.flatnonzero(found.estimated_steps > MOST_BLIND * found.scored_steps)
    return [found.model.sensors[each].name for each in often]
