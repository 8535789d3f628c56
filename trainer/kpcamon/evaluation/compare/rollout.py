"""A comparison of two models in words: what a rollout would change."""

import heapq
import statistics

from kpcamon.evaluation.compare.changes import cautions, changes, shift_table
from kpcamon.evaluation.compare.scores import Comparison, Episode, Side, Timeline
from kpcamon.text.tables import aligned
from kpcamon.text.wording import count, duration, listed, moment
from kpcamon_agent.core.scores import OFF, SCORING, STALE, WARMING_UP

EPISODES_SHOWN = 10
# Less than this share of the history is the odd step at the edge of a gap or an alarm.
_NOTABLE_SHARE = 0.01
_UNSCORED = {STALE: "short of sensors", OFF: "taken as switched off", WARMING_UP: "warming up"}


def describe_rollout(comparison: Comparison) -> str:
    timeline, current, new = comparison.timeline, comparison.current, comparison.new
    episodes = list(comparison.episodes())
    lost = [episode for episode in episodes if episode.new is None]
    gained = [episode for episode in episodes if episode.current is None]
    shared = [episode for episode in episodes if episode.current is not None and episode.new is not None]
    sections = {
        "In short": [
            *_blindness(comparison),
            *_verdict(comparison, lost, gained, shared),
            *cautions(comparison),
        ],
        "On this history": [*_totals(comparison), *_coverage(comparison)],
        "Episodes that only the current model raises": _episodes(comparison, lost, [current]),
        "Episodes that only the new model raises": _episodes(comparison, gained, [new]),
        "Episodes that both raise": _episodes(comparison, shared, [current, new]),
        "The models": changes(current.model, new.model),
        "Smallest lasting shift that raises the alarm": shift_table(current.model, new.model),
    }
    runs = f" in {len(timeline.run_names):,} runs" * (len(timeline.run_names) > 1)
    models = f"Current model {current.model.id} and new model {new.model.id}"
    lines = [f"{models}, on {len(timeline.times):,} rows{runs}"]
    for title, section in sections.items():
        if section:
            lines += ["", title, *(f"  {line}" for line in section)]
    return "\n".join(lines)


def _long(timeline: Timeline, span: float) -> str:
    return duration(span) if timeline.timed else count(span, "row")


def _share(timeline: Timeline, span: float) -> str:
    return f"{_long(timeline, span)} ({span / timeline.total:.1%})"


def _delay(episode: Episode) -> float:
    assert episode.current is not None and episode.new is not None
    return episode.new - episode.current


def _later(timeline: Timeline, delay: float) -> str:
    return (
        f"{_long(timeline, abs(delay))} {'later' if delay > 0 else 'earlier'}"
        if delay
        else "at the same time"
    )


def _blindness(comparison: Comparison) -> list[str]:
    timeline, current, new = comparison.timeline, comparison.current, comparison.new
    lines = [
        f"The {name} model cannot score any of this history, so its silence means nothing."
        for name, side in (("current", current), ("new", new))
        if not side.steps["scoring"]
    ]
    blind = timeline.during((new.state != SCORING) & (current.state == SCORING))
    if blind > _NOTABLE_SHARE * timeline.total:
        lines.append(f"The new model is blind for {_share(timeline, blind)} that the current one scores.")
    return lines


def _verdict(
    comparison: Comparison, lost: list[Episode], gained: list[Episode], shared: list[Episode]
) -> list[str]:
    timeline, current, new = comparison.timeline, comparison.current, comparison.new
    lines = ["The two files are the same model."] * (current.model.id == new.model.id)
    if not (lost or gained or shared):
        return [*lines, "Neither model raises an alarm. Add a known fault, to see that both find it."]
    if lost:
        lines.append(
            f"The new model misses {count(len(lost), 'episode')} that the current one raises. "
            "Check that none was a real fault."
        )
    if gained:
        lines.append(
            f"The new model raises {count(len(gained), 'episode')} that the current one does not. "
            "Check that none is a false alarm."
        )
    if shared:
        delays = [_delay(episode) for episode in shared]
        spread = f" (the median; from {_later(timeline, min(delays))} to {_later(timeline, max(delays))})"
        lines.append(
            f"Both raise {count(len(shared), 'episode')}, the new model "
            f"{_later(timeline, statistics.median(delays))}{spread * (len(set(delays)) > 1)}."
        )
    before, after = (_share(timeline, timeline.during(side.alarm)) for side in (current, new))
    change = f"stays at {before}" if before == after else f"goes from {before} to {after}"
    lines.append(f"Time in alarm {change}.")
    for name, side, other in ("current", current, new), ("new", new, current):
        if (alone := timeline.during(side.alarm & ~other.alarm)) > _NOTABLE_SHARE * timeline.total:
            lines.append(f"For {_share(timeline, alone)} only the {name} model is in alarm.")
    return lines


def _totals(comparison: Comparison) -> list[str]:
    timeline = comparison.timeline

    def column(side: Side) -> dict[str, str]:
        return {
            "Time in alarm": _share(timeline, timeline.during(side.alarm)),
            "Alarms raised": f"{len(comparison.alarms(side)):,}",
            "Most to blame": listed(
                [f"{name} {share:.0%}" for name, share in side.blame(timeline)[:3] if share >= 0.01]
            ),
            "Time scored": _share(timeline, timeline.during(side.state == SCORING)),
            "Steps not scored": f"{side.steps.total() - side.steps['scoring']:,} of {side.steps.total():,}",
            "Not in the history": listed(side.absent, 3),
        }

    before, after = column(comparison.current), column(comparison.new)
    rows = [(key, before[key] or "-", after[key] or "-") for key in before if before[key] or after[key]]
    return aligned([("", "Current", "New"), *rows])


def _coverage(comparison: Comparison) -> list[str]:
    timeline, current, new = comparison.timeline, comparison.current, comparison.new
    lines = []
    for name, side, other in ("new", new, current), ("current", current, new):
        for state, why in _UNSCORED.items():
            if span := timeline.during((side.state == state) & (other.state == SCORING)):
                lines.append(f"Only the {name} model cannot score {_share(timeline, span)}: {why}.")
    return lines


def _episodes(comparison: Comparison, episodes: list[Episode], sides: list[Side]) -> list[str]:
    """The longest few, in the order of the history. Of a shared one, the current model's figure is first."""
    if not episodes:
        return []
    timeline, both = comparison.timeline, len(sides) > 1
    longest = heapq.nlargest(EPISODES_SHOWN, episodes, lambda each: float(timeline.spans[each.rows].sum()))
    rows = [
        ["From (UTC)" if timeline.timed else "From", "In alarm", "Most to blame", "The new model is" * both]
    ]
    for episode in sorted(longest, key=lambda each: each.rows.start):
        spans = [_long(timeline, timeline.during(side.alarm, episode.rows)) for side in sides]
        blamed = [name for side in sides for name, _ in side.blame(timeline, episode.rows)[:1]]
        delay = _later(timeline, _delay(episode)) if both else ""
        rows.append([_place(timeline, episode.rows.start), _change(spans), _change(blamed), delay])
    rest = len(episodes) - len(longest)
    return aligned(rows) + [f"and {count(rest, 'shorter one')}"] * bool(rest)


def _change(words: list[str]) -> str:
    return " -> ".join(dict.fromkeys(words))


def _place(timeline: Timeline, row: int) -> str:
    time = float(timeline.times[row])
    run = f" in {timeline.run_names[timeline.run_of(row)]}" * (len(timeline.run_names) > 1)
    return (moment(time) if timeline.timed else f"row {time + 1:.0f}") + run
