"""A comparison of two models in words: what a rollout would change."""

import heapq
import statistics

from kpcamon.evaluation.compare.changes import cautions, changes, shift_table
from kpcamon.evaluation.compare.misses import DroppedAlarm
from kpcamon.evaluation.compare.sides import AlarmGroup, Side, Sides
from kpcamon.evaluation.compare.spans import Axis
from kpcamon.evaluation.episodes import GAP
from kpcamon.text.tables import aligned
from kpcamon.text.wording import count, listed

EPISODES_SHOWN = 10
# Less than this share of the history is the odd step at the edge of a gap or an alarm.
_NOTABLE_SHARE = 0.01
_UNSCORED = {
    ("stale", GAP): "short of sensors",
    ("off",): "taken as switched off",
    ("warming_up",): "warming up",
}


def describe_dropped(axis: Axis, dropped: list[DroppedAlarm]) -> list[str]:
    """A sentence on the faults that are missed, and one on the alarms that are taken for false."""
    missed, false = (
        [f"{each.words} from {axis.place_words(each.start)}" for each in dropped if each.missed == wanted]
        for wanted in (True, False)
    )
    lines = []
    if missed:
        lines.append(
            f"The new model misses {count(len(missed), 'fault')} that the current one finds: "
            f"{listed(missed, 3)}."
        )
    if false:
        lines.append(
            f"The new model takes as normal {listed(false, 3)}, and still finds a planted shift of that size."
        )
    return lines


class Rollout:
    """Its text is what `kpcamon compare` prints."""

    def __init__(self, sides: Sides, dropped: list[DroppedAlarm]) -> None:
        self._sides, self._dropped = sides, dropped
        self._axis, self._current, self._new = sides
        self._roles = ("current", self._current, self._new), ("new", self._new, self._current)
        self._recorded = self._axis.runs - (self._current.spans(GAP) & self._new.spans(GAP))
        groups = sides.groups()
        self._lost = [group for group in groups if not group.new]
        self._gained = [group for group in groups if not group.current]
        self._shared = [group for group in groups if group.current and group.new]

    def __str__(self) -> str:
        axis, current, new = self._sides
        sections = {
            "In short": [
                *describe_dropped(axis, self._dropped),
                *self._blindness(),
                *self._verdict(),
                *cautions(self._sides),
            ],
            "On this history": [*self._totals(), *self._coverage()],
            "Episodes that only the current model raises": self._episodes(self._lost),
            "Episodes that only the new model raises": self._episodes(self._gained),
            "Episodes that both raise": self._episodes(self._shared),
            "The models": changes(current.model, new.model),
            "Smallest lasting shift that raises the alarm": shift_table(current.model, new.model),
        }
        runs = f" in {len(axis.run_names):,} runs" * (len(axis.run_names) > 1)
        lines = [
            f"Current model {current.model.id} and new model {new.model.id}, on {axis.rows:,} rows{runs}"
        ]
        for title, section in sections.items():
            if section:
                lines += ["", title, *(f"  {line}" for line in section)]
        return "\n".join(lines)

    def _share(self, length: float) -> str:
        return f"{self._axis.span_words(length)} ({length / (self._recorded.total or 1):.1%})"

    def _notable(self, length: float) -> bool:
        return length > _NOTABLE_SHARE * self._recorded.total

    def _later(self, delay: float) -> str:
        words = f"{self._axis.span_words(abs(delay))} {'later' if delay > 0 else 'earlier'}"
        return words if delay else "at the same time"

    def _blindness(self) -> list[str]:
        lines = [
            f"The {name} model cannot score any of this history, so its silence means nothing."
            for name, side, _ in self._roles
            if not side.steps_scored
        ]
        if self._notable(blind := (self._current.scored - self._new.scored).total):
            lines.append(f"The new model is blind for {self._share(blind)} that the current one scores.")
        return lines

    def _verdict(self) -> list[str]:
        lines = ["The two files are the same model."] * (self._current.model.id == self._new.model.id)
        if not (self._lost or self._gained or self._shared):
            return [*lines, "Neither model raises an alarm. Add a known fault, to see that both find it."]
        if self._lost:
            lines.append(
                f"The current model raises {count(len(self._lost), 'episode')} that the new one does not."
            )
        if self._gained:
            lines.append(
                f"The new model raises {count(len(self._gained), 'episode')} that the current one does not. "
                "Check that none is a false alarm."
            )
        if delays := list(map(_delay, self._shared)):
            spread = f" (the median; from {self._later(min(delays))} to {self._later(max(delays))})"
            lines.append(
                f"Both raise {count(len(delays), 'episode')}, the new model "
                f"{self._later(statistics.median(delays))}{spread * (len(set(delays)) > 1)}."
            )
        before, after = (self._share(side.in_alarm.total) for _, side, _ in self._roles)
        change = f"stays at {before}" if before == after else f"goes from {before} to {after}"
        lines.append(f"Time in alarm {change}.")
        for name, side, other in self._roles:
            if self._notable(alone := (side.in_alarm - other.in_alarm).total):
                lines.append(f"For {self._share(alone)} only the {name} model is in alarm.")
        return lines

    def _totals(self) -> list[str]:
        def column(side: Side) -> dict[str, str]:
            blamed = [f"{name} {share:.0%}" for name, share in side.blame(side.alarms)[:3] if share >= 0.01]
            return {
                "Time in alarm": self._share(side.in_alarm.total),
                "Alarms raised": f"{len(side.alarms):,}",
                "Most to blame": listed(blamed),
                "Time scored": self._share(side.scored.total),
                "Steps not scored": f"{side.steps - side.steps_scored:,} of {side.steps:,}",
                "Not in the history": listed(side.history.absent, 3),
            }

        before, after = column(self._current), column(self._new)
        rows = [(key, before[key] or "-", after[key] or "-") for key in before if before[key] or after[key]]
        return aligned([("", "Current", "New"), *rows])

    def _coverage(self) -> list[str]:
        return [
            f"Only the {name} model cannot score {self._share(length)}: {why}."
            for name, side, other in self._roles[::-1]
            for kinds, why in _UNSCORED.items()
            if (length := (side.spans(*kinds) & other.scored).total) > self._axis.step
        ]

    def _episodes(self, groups: list[AlarmGroup]) -> list[str]:
        """The longest few, in the history's order. Of a shared one, the current model's figure is first."""
        if not groups:
            return []
        axis, both = self._axis, groups is self._shared
        longest = heapq.nlargest(EPISODES_SHOWN, groups, lambda group: group.end - group.start)
        rows = [
            ["From (UTC)" if axis.timed else "From", "In alarm", "Most to blame", "The new model is" * both]
        ]
        for group in sorted(longest, key=lambda each: each.start):
            raised = [pair for pair in ((self._current, group.current), (self._new, group.new)) if pair[1]]
            lengths = [axis.span_words(side.in_alarm.within(group.start, group.end)) for side, _ in raised]
            blamed = [name for side, alarms in raised for name, _ in side.blame(alarms)[:1]]
            delay = self._later(_delay(group)) if both else ""
            rows.append([axis.place_words(group.start), _change(lengths), _change(blamed), delay])
        rest = len(groups) - len(longest)
        return aligned(rows) + [f"and {count(rest, 'shorter one')}"] * bool(rest)


def _delay(group: AlarmGroup) -> float:
    return group.new[0].start - group.current[0].start


def _change(words: list[str]) -> str:
    return " -> ".join(dict.fromkeys(words))
