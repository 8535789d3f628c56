"""What the report says first: the present state, then what led to it, and then what was not seen."""

import math
from collections import Counter
from typing import NamedTuple

from kpcamon.evaluation.episodes import ALARM, DEAD, GAP, Episode
from kpcamon.reporting.findings import Findings
from kpcamon.reporting.kinds import BLIND_NOTICES, OTHER_NOTICES, URGENCY
from kpcamon.reporting.machines import MachineHistory
from kpcamon.reporting.narrator import Narrator
from kpcamon.reporting.phrases import interval
from kpcamon.reporting.standing import LEVELS, Level, Standing, often_lost, standing_of
from kpcamon.text.wording import count, listed, percent
from kpcamon.training.describe import false_alarms, history_length, slow_sensors
from kpcamon.training.diagnosis.countdown import EARLY_LIFE
from kpcamon.training.summary import Summary
from kpcamon_agent.core.model import Model

_SLIGHT = 2.0  # the severity up to which a rare alarm may be chance
_TOLD = 3  # episodes of a kind; the list has the rest


class Verdict(NamedTuple):
    level: Level
    headline: str
    sentences: list[str]
    facts: list[tuple[str, str]]  # a figure, and what it is


def of_model(model: Model, summary: Summary) -> Verdict:
    length = history_length(model, summary)
    sentences = [
        f"It learned how {count(len(model.sensors), 'sensor')} behave together from {length}.",
        " ".join(false_alarms(model, summary)),
        "No history was scored, so this page says nothing about the machine's present condition.",
        *slow_sensors(summary),
        *summary.notes,
    ]
    facts = [(f"{len(model.sensors):,}", "sensors"), (length, "learned from")]
    return Verdict("model", "What this model learned", sentences, facts)


def counts_down(summary: Summary) -> bool:
    return bool(summary.prediction and summary.prediction.countdown)


def standings(found: Findings, summary: Summary) -> list[Standing]:
    """The most urgent first or, where the model predicts a remaining life, the one with least."""
    each = [standing_of(machine, found.model, found.narrator) for machine in found.machines]
    return sorted(each, key=lambda one: (_life(one.machine) if counts_down(summary) else 0, one.urgency))


def of_history(found: Findings, summary: Summary) -> Verdict:
    ranked, narrator = standings(found, summary), found.narrator
    level, headline, opening = _headline(found, summary, ranked)
    live = [one.episode for one in sorted(ranked, key=lambda one: one.urgency) if one.episode]
    sentences = [
        *opening,
        *_told(live, narrator, "in alarm or warning"),
        *_outlook(found, summary, ranked),
        *_blind_spots(found, ranked),
        *_past_alarms(found, summary.budget),
    ]
    if level == "healthy":
        sentences.insert(
            0, "At the end the sensors agreed with the healthy behaviour that the model learned."
        )
        sentences += [*slow_sensors(summary), *summary.notes]
    seconds = sum(machine.end - machine.start for machine in found.machines)
    facts = [
        (found.timeline.length(seconds), "of history"),
        (percent(sum(machine.watched() for machine in found.machines) / seconds), "of it watched"),
    ]
    if found.scored_steps:
        alarms = sum(episode.kind == ALARM for episode in found.episodes)
        facts.append((f"{alarms:,}", "alarm" if alarms == 1 else "alarms"))
        facts.append((percent(found.alarm_steps / found.scored_steps), "of watched time in alarm"))
    return Verdict(level, headline, sentences, facts)


def _life(machine: MachineHistory) -> float:
    return math.inf if machine.prediction is None else float(machine.prediction[0])


def _headline(found: Findings, summary: Summary, ranked: list[Standing]) -> tuple[Level, str, list[str]]:
    """And what would have been the headline, if a remaining life takes its place."""
    worst, several = min(ranked, key=lambda one: one.urgency), len(ranked) > 1
    level, headline = LEVELS[worst.state], f"{worst.state}: {worst.reason}"
    if several and level == "healthy":
        headline = f"Healthy: none of the {len(ranked):,} runs ends in alarm"
    elif several and level == "alarm":
        alarms = sum(one.state == worst.state for one in ranked)
        headline = f"{alarms:,} of {len(ranked):,} runs end{'s' * (alarms == 1)} in alarm: {worst.reason}"
    least = ranked[0].machine
    if not (summary.prediction and counts_down(summary)) or least.prediction is None:
        return level, headline, []
    life = f"Run {least.name} has the least life left" if several else "Life left"
    life += f": {found.model.target} {interval(*least.prediction)}"
    if level == "alarm" and several:
        return level, f"{life}. {headline.partition(':')[0]}", []
    if level != "healthy":
        return (level, life, [f"{headline}."]) if several else (level, headline, [f"{life}."])
    # A machine can wear out with no alarm, so late life is never green.
    return "caution" if least.prediction[1] < EARLY_LIFE * max(summary.prediction.true) else level, life, []


def _told(episodes: list[Episode], narrator: Narrator, what: str, most: int = _TOLD) -> list[str]:
    sentences = [narrator.story(episode) for episode in episodes[:most]]
    return sentences + [f"The list below has {len(episodes) - most:,} more {what}."] * (len(episodes) > most)


def _outlook(found: Findings, summary: Summary, ranked: list[Standing]) -> list[str]:
    sentences, timeline = [], found.timeline
    if drifting := [
        one.machine for one in ranked if one.machine.time_to_limit >= 0 and one.state != "In alarm"
    ]:
        first = min(drifting, key=lambda machine: machine.time_to_limit)
        sentences.append(
            f"Drift was last rising steadily{found.narrator.where(first.runs[-1])}. At that rate it "
            f"reaches its limit in about {timeline.length(max(first.time_to_limit, timeline.period))}."
        )
    known = [
        (one.machine.name, one.machine.prediction) for one in ranked if one.machine.prediction is not None
    ]
    if counts_down(summary) and len(known) > 1:
        others = [f"run {name} with {interval(*prediction)}" for name, prediction in known[1:3]]
        sentences.append(f"Next by life left: {', then '.join(others)}.")
    elif known and len(ranked) == 1 and not counts_down(summary):
        sentences.append(f"The latest estimate of {found.model.target} is {interval(*known[0][1])}.")
    return sentences


def _blind_spots(found: Findings, ranked: list[Standing]) -> list[str]:
    """What still holds, and then the longest times in which the monitor could not see."""
    narrator, absent, episodes = found.narrator, set(found.absent), found.episodes
    episodes = [e for e in episodes if not (e.kind == DEAD and e.turns[0].sensor in absent)]
    blind = (*BLIND_NOTICES, DEAD, GAP, "stale")
    on = [e for e in episodes if e.standing and e.kind in (*blind, *OTHER_NOTICES, "off", "warming_up")]
    if len(ranked) > 1:  # of many machines, some are always at rest
        on = [episode for episode in on if episode.kind != "off"]
    past = [episode for episode in episodes if episode.kind in blind and not episode.standing]
    on.sort(key=lambda episode: URGENCY[episode.kind])
    past.sort(key=lambda episode: -episode.seconds)
    dead = {episode.turns[0].sensor for episode in [*on[:_TOLD], *past[:2]] if episode.kind == DEAD}
    lost = [name for one in ranked for name in often_lost(one.machine, found.model) if name not in dead]
    paragraphs = [
        " ".join(_told(on, narrator, "that are still on")),
        " ".join(_told(past, narrator, "such blind spots", 2)),
    ]
    if lost := [*dict.fromkeys([*found.absent, *lost])]:
        paragraphs.append(f"Absent or often missing, so a fault there could go unseen: {listed(lost)}.")
    return [*filter(None, paragraphs)]


def _past_alarms(found: Findings, budget: float) -> list[str]:
    alarms = [episode for episode in found.episodes if episode.kind == ALARM]
    if not (past := [episode for episode in alarms if not episode.standing]):
        return []
    timeline, narrator = found.timeline, found.narrator
    last = max(past, key=lambda episode: timeline.place(episode.run, episode.end))
    span = timeline.between(last.start, last.end)
    about = f"on {narrator.sensor(last)}{narrator.where(last.run)}"
    if len(past) == 1:
        sentences = [f"An alarm {about} lasted {span}, and is over."]
    else:
        sentences = [f"{len(past):,} alarms are over. The last, {about}, lasted {span}."]
        blamed = [
            f"{name} ({n:,} alarms)"
            for name, n in Counter(map(narrator.sensor, past)).most_common(3)
            if n > 1
        ]
        sentences += [f"Most often to blame: {listed(blamed)}."] * bool(blamed)
    slight = max(episode.severity for episode in alarms) < _SLIGHT
    if slight and len(past) == len(alarms) and found.alarm_steps <= budget * found.scored_steps:
        sentences.append(
            "Alarms this slight and this rare can be chance: a healthy machine is allowed to be in alarm "
            f"{percent(budget)} of the time."
        )
    return [" ".join(sentences)]
