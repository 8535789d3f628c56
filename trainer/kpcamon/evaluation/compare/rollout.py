"""A comparison of two models in words: what `kpcamon compare` prints."""

import statistics

from kpcamon.evaluation.compare.changes import cautions, changes, shift_table
from kpcamon.evaluation.compare.misses import DroppedAlarm, describe_dropped
from kpcamon.evaluation.compare.sides import Rows, Side, Sides, known_steps
from kpcamon.text.tables import aligned
from kpcamon.text.wording import count, listed
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.scores import OFF, STALE, WARMING_UP

EPISODES_SHOWN = 10
# Less than this share of the history is the odd step at the edge of a gap or an alarm.
_NOTABLE_SHARE = 0.01
_UNSCORED = {STALE: "short of sensors", OFF: "taken as switched off", WARMING_UP: "warming up"}


def describe_rollout(sides: Sides, dropped: list[DroppedAlarm]) -> str:
    rows, current, new = sides
    episodes = rows.stretches(current.alarm | new.alarm)
    lost = [each for each in episodes if not new.alarm[each].any()]
    gained = [each for each in episodes if not current.alarm[each].any()]
    shared = [each for each in episodes if current.alarm[each].any() and new.alarm[each].any()]
    sections = {
        "In short": [
            *describe_dropped(sides, dropped),
            *_blindness(sides),
            *_alarms(sides, lost, gained, shared),
            *cautions(sides),
        ],
        "On this history": [*_totals(sides), *_remarks(sides)],
        "Episodes that only the current model raises": _episodes(sides, lost),
        "Episodes that only the new model raises": _episodes(sides, gained),
        "Episodes that both raise": _episodes(sides, shared),
        "The models": changes(current.model, new.model),
        "Smallest lasting shift that raises the alarm": shift_table(current.model, new.model),
    }
    runs = f" in {len(rows.run_names):,} runs" if len(rows.run_names) > 1 else ""
    lines = [f"Current model {current.model.id} and new model {new.model.id}, on {len(rows):,} rows{runs}"]
    for title, section in sections.items():
        if section:
            lines += ["", title, *(f"  {line}" for line in section)]
    return "\n".join(lines)


def _share(rows: Rows, holds: Bools) -> str:
    length = rows.length(holds)
    return f"{rows.length_words(length)} ({length / rows.lengths.sum():.1%})"


def _roles(sides: Sides) -> list[tuple[str, Side, Side]]:
    """Each side with its name and the other side."""
    return [("current", sides.current, sides.new), ("new", sides.new, sides.current)]


def _blindness(sides: Sides) -> list[str]:
    lines = [
        f"The {name} model cannot score any of this history, so its silence means nothing."
        for name, side, _ in _roles(sides)
        if not side.scored.any()
    ]
    blind = sides.current.scored & ~sides.new.scored
    if blind.mean() > _NOTABLE_SHARE:
        lines.append(f"The new model is blind for {_share(sides.rows, blind)} that the current one scores.")
    return lines


def _alarms(sides: Sides, lost: list[slice], gained: list[slice], shared: list[slice]) -> list[str]:
    rows, current, new = sides
    lines = ["The two files are the same model."] if current.model.id == new.model.id else []
    if not (lost or gained or shared):
        return [*lines, "Neither model raises an alarm. Add a known fault, to see that both find it."]
    if lost:
        lines.append(f"The current model raises {count(len(lost), 'episode')} that the new one does not.")
    if gained:
        lines.append(
            f"The new model raises {count(len(gained), 'episode')} that the current one does not. "
            "Check that none is a false alarm."
        )
    if delays := [_delay(sides, each) for each in shared]:
        later = _later(rows, statistics.median(delays))
        if min(delays) != max(delays):
            later += f" (the median; from {_later(rows, min(delays))} to {_later(rows, max(delays))})"
        lines.append(f"Both raise {count(len(delays), 'episode')}, the new model {later}.")
    before, after = _share(rows, current.alarm), _share(rows, new.alarm)
    change = f"stays at {before}" if before == after else f"goes from {before} to {after}"
    return [*lines, f"Time in alarm {change}."]


def _delay(sides: Sides, episode: slice) -> float:
    times = sides.rows.times[episode]
    return float(times[sides.new.alarm[episode].argmax()] - times[sides.current.alarm[episode].argmax()])


def _later(rows: Rows, delay: float) -> str:
    if not delay:
        return "at the same time"
    return f"{rows.length_words(abs(delay))} {'later' if delay > 0 else 'earlier'}"


def _totals(sides: Sides) -> list[str]:
    def figures(side: Side) -> dict[str, str]:
        names = side.model.core.column_names
        blamed = [f"{names[column]} {share:.0%}" for column, share in side.blame()[:3] if share >= 0.01]
        return {
            "Time in alarm": _share(sides.rows, side.alarm),
            "Alarms raised": f"{len(sides.rows.stretches(side.alarm)):,}",
            "Most to blame": listed(blamed),
            "Time scored": _share(sides.rows, side.scored),
            "Not in the history": listed(side.history.absent, 3),
        }

    before, after = figures(sides.current), figures(sides.new)
    rows = [(key, before[key] or "-", after[key] or "-") for key in before if before[key] or after[key]]
    return aligned([("", "Current", "New"), *rows])


def _remarks(sides: Sides) -> list[str]:
    lines = []
    for name, side, other in _roles(sides):
        for state, why in _UNSCORED.items():
            if (alone := (side.state == state) & other.scored).sum() > 1:
                lines.append(f"Only the {name} model cannot score {_share(sides.rows, alone)}: {why}.")
        if sides.rows.timed and any(step.time > sides.rows.times.min() for step in known_steps(side.model)):
            lines.append(
                f"For the {name} model, the rows from before an overhaul or a step that it knows of "
                "were moved to today's level."
            )
    return lines


def _episodes(sides: Sides, episodes: list[slice]) -> list[str]:
    """The longest few, in the history's order. Of a shared one, the current model's figure is first."""
    rows = sides.rows
    longest = sorted(episodes, key=lambda each: each.start - each.stop)[:EPISODES_SHOWN]
    table = [["From (UTC)" if rows.timed else "From", "In alarm", "Most to blame", ""]]
    for episode in sorted(longest, key=lambda each: each.start):
        raising = [side for side in (sides.current, sides.new) if side.alarm[episode].any()]
        lengths = [rows.length_words(rows.length(side.alarm, episode)) for side in raising]
        blamed = [
            side.model.core.column_names[each] for side in raising for each, _ in side.blame(episode)[:1]
        ]
        delay = f"the new model {_later(rows, _delay(sides, episode))}" if len(raising) == 2 else ""
        table.append([rows.row_words(episode.start), _change(lengths), _change(blamed), delay])
    lines = aligned(table) if episodes else []
    if len(episodes) > len(longest):
        lines.append(f"and {count(len(episodes) - len(longest), 'shorter one')}")
    return lines


def _change(words: list[str]) -> str:
    return " -> ".join(dict.fromkeys(words))
