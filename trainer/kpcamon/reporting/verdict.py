"""What the report says first: the present state, then what led to it, and then what was not seen."""

import math
import re
from collections import Counter

from kpcamon.evaluation.episodes import DEAD, GAP, Episode
from kpcamon.history.names import words_of
from kpcamon.reporting.findings import Findings
from kpcamon.reporting.machines import LEVELS, MachineHistory, Standing, often_lost
from kpcamon.reporting.narrator import BLIND_NOTICES, OTHER_NOTICES, URGENCY, Narrator, readings
from kpcamon.reporting.page import Level, Verdict
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon.text.wording import count, listed, percent
from kpcamon.training.describe import false_alarms, history_length, slow_sensors
from kpcamon.training.diagnosis.countdown import EARLY_LIFE
from kpcamon.training.summary import Summary
from kpcamon_agent.core.model import Model

_SLIGHT = 2.0  # the severity up to which a rare alarm may be chance
_TOLD = 3  # episodes of a kind; the list has the rest
_LIFE_UNIT = re.compile(r"\b(minute|hour|day|week|month|year|cycle|flight|mile)s?\b")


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


def ranked(found: Findings, summary: Summary) -> list[Standing]:
    """The most urgent first or, where the model predicts a remaining life, the one with least."""

    def life(standing: Standing) -> float:
        return math.inf if standing.machine.prediction is None else float(standing.machine.prediction[0])

    return sorted(found.standings, key=life) if counts_down(summary) else found.standings


def estimate(machine: MachineHistory, summary: Summary, timeline: ChartTimeline) -> str:
    """The latest prediction and its interval. A life's unit is in its name, or else in how fast it fell."""
    if machine.prediction is None or not (learned := summary.prediction):
        return ""
    values = machine.prediction.tolist()
    words = readings(*values)
    if learned.countdown and (unit := _LIFE_UNIT.search(words_of(learned.target))):
        words = [f"{number} {unit[1]}s" for number in words]
    elif learned.unit_seconds:
        words = [timeline.length(value * learned.unit_seconds) for value in values]
    elif learned.countdown:
        words[0] += f" in the unit of “{learned.target}”"
    return "{} (90% sure: {} to {})".format(*words)


def of_history(found: Findings, summary: Summary) -> Verdict:
    level, headline, opening = _headline(found, summary)
    live = [standing.episode for standing in found.standings if standing.episode]
    sentences = [
        *opening,
        *_told(live, found.narrator, "in alarm or warning"),
        *_outlook(found, summary),
        *_blind_spots(found),
        *_past_alarms(found, summary.budget),
    ]
    if level == "healthy":
        agreed = "At the end the sensors agreed with the healthy behaviour that the model learned."
        sentences = [agreed, *sentences, *slow_sensors(summary), *summary.notes]
    lengths = [machine.end - machine.start for machine in found.machines]
    of_what = f"in the longest of {len(lengths):,} runs" if len(lengths) > 1 else "of history"
    facts = [(found.timeline.length(max(lengths)), of_what), (percent(found.watched_share), "of it watched")]
    if found.scored_steps:
        facts.append((f"{len(found.alarms):,}", "alarm" if len(found.alarms) == 1 else "alarms"))
        facts.append((percent(found.alarm_steps / found.scored_steps), "of watched time in alarm"))
    return Verdict(level, headline, sentences, facts)


def _headline(found: Findings, summary: Summary) -> tuple[Level, str, list[str]]:
    """With the sentence that comes next, where both a state and a remaining life could lead."""
    worst = found.standings[0]
    runs = len(found.standings)
    level, state = LEVELS[worst.state], worst.state
    if runs > 1 and level == "alarm":
        alarms = sum(standing.state == worst.state for standing in found.standings)
        state = f"{alarms:,} of {runs:,} runs {'ends' if alarms == 1 else 'end'} in alarm"
    reason = f"none of the {runs:,} runs ends in alarm" if runs > 1 and level == "healthy" else worst.reason
    headline = f"{state}: {reason}"

    least = ranked(found, summary)[0].machine
    if not (summary.prediction and counts_down(summary)) or least.prediction is None:
        return level, headline, []
    whose = f"Run {least.name} has the least life left," if runs > 1 else "The machine's remaining life is"
    life = f"{whose} about {estimate(least, summary, found.timeline)}"
    if level == "healthy":
        # A machine can wear out with no alarm, so late life is never green.
        late = least.prediction[1] < EARLY_LIFE * max(summary.prediction.true)
        return "caution" if late else level, life, []
    if runs == 1:
        return level, headline, [f"{life}."]
    return (level, f"{life}. {state}", []) if level == "alarm" else (level, life, [f"{headline}."])


def _told(episodes: list[Episode], narrator: Narrator, what: str, most: int = _TOLD) -> list[str]:
    sentences = [narrator.story(episode) for episode in episodes[:most]]
    if len(episodes) > most:
        sentences.append(f"The list below has {len(episodes) - most:,} more {what}.")
    return sentences


def _outlook(found: Findings, summary: Summary) -> list[str]:
    sentences = []
    timeline = found.timeline
    calm = [standing.machine for standing in found.standings if standing.state != "In alarm"]
    if drifting := [machine for machine in calm if machine.time_to_limit >= 0]:
        first = min(drifting, key=lambda machine: machine.time_to_limit)
        sentences.append(
            f"Drift was last rising steadily{found.narrator.where(first.runs[-1])}. At that rate it "
            f"reaches its limit in about {timeline.length(max(first.time_to_limit, timeline.period))}."
        )
    known = [one.machine for one in ranked(found, summary) if one.machine.prediction is not None]
    if counts_down(summary) and len(known) > 1:
        others = [f"run {machine.name} with {estimate(machine, summary, timeline)}" for machine in known[1:3]]
        sentences.append(f"Next by life left: {', then '.join(others)}.")
    elif known and len(found.machines) == 1 and not counts_down(summary):
        latest = estimate(known[0], summary, timeline)
        sentences.append(f"The latest estimate of {found.model.target} is {latest}.")
    return sentences


def _blind_spots(found: Findings) -> list[str]:
    """What still holds, and then the longest times in which the monitor could not see."""
    narrator = found.narrator
    absent = found.history.absent
    episodes = [e for e in found.episodes if not (e.kind == DEAD and e.turns[0].sensor in absent)]
    blind = (*BLIND_NOTICES, DEAD, GAP, "stale")
    on = [e for e in episodes if e.standing and e.kind in (*blind, *OTHER_NOTICES, "off", "warming_up")]
    if len(found.machines) > 1:  # of many machines, some are always at rest
        on = [episode for episode in on if episode.kind != "off"]
    past = [episode for episode in episodes if episode.kind in blind and not episode.standing]
    on.sort(key=lambda episode: URGENCY[episode.kind])
    past.sort(key=lambda episode: -episode.seconds)
    dead = {episode.turns[0].sensor for episode in [*on[:_TOLD], *past[:2]] if episode.kind == DEAD}
    lost = [name for one in found.machines for name in often_lost(one, found.model) if name not in dead]
    paragraphs = [
        " ".join(_told(on, narrator, "that are still on")),
        " ".join(_told(past, narrator, "such blind spots", 2)),
    ]
    if lost := [*dict.fromkeys([*absent, *lost])]:
        paragraphs.append(f"Absent or often missing, so a fault there could go unseen: {listed(lost)}.")
    return [*filter(None, paragraphs)]


def _past_alarms(found: Findings, budget: float) -> list[str]:
    alarms = found.alarms
    if not (past := [episode for episode in alarms if not episode.standing]):
        return []
    timeline = found.timeline
    narrator = found.narrator
    last = max(past, key=lambda episode: timeline.place(episode.run, episode.end))
    span = timeline.between(last.start, last.end)
    about = f"on {narrator.sensor(last)}{narrator.where(last.run)}"
    if len(past) == 1:
        sentences = [f"An alarm {about} lasted {span}, and is over."]
    else:
        sentences = [f"{len(past):,} alarms are over. The last, {about}, lasted {span}."]
        commonest = Counter(map(narrator.sensor, past)).most_common(3)
        if blamed := [f"{name} ({times:,} alarms)" for name, times in commonest if times > 1]:
            sentences.append(f"Most often to blame: {listed(blamed)}.")
    slight = max(episode.severity for episode in alarms) < _SLIGHT
    if slight and len(past) == len(alarms) and found.alarm_steps <= budget * found.scored_steps:
        sentences.append(
            "Alarms this slight and this rare can be chance: a healthy machine is allowed to be in alarm "
            f"{percent(budget)} of the time."
        )
    return [" ".join(sentences)]
