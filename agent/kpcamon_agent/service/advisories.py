"""The levels below the alarm: the warning, which is about the machine, and notices about its monitoring."""

import logging

import numpy as np

from kpcamon_agent.core.arrays import Ints
from kpcamon_agent.core.scores import NO_NOTICE, NOTICES, WHOLE_ASSET, Scores
from kpcamon_agent.service.alarms import describe
from kpcamon_agent.service.journal import Journal

BLIND = ("running_while_off", "frozen")
_MEANINGS = {
    "setting_changed": "a setting that was constant in training has moved",
    "outside_experience": "it runs in conditions that its history lacks, so small faults may go unseen",
    "running_while_off": "it counts as off but seems to run, so it is not watched; check its off_when tags",
    "frozen": "the readings have stopped changing, so it is not watched; check the publisher",
    "feed_differs": "it is noisier than its history, so a fault must be {:.1f} times as large to show",
    "appears_off": "it seems to have stopped, so it is not scored; if that is a stop, train with --off-when",
    "retrain_due": "it has often run outside what its model knows, where only a gross fault alarms; "
    "use `kpcamon-agent export` and `kpcamon retrain`",
}


def _summaries(scores: Scores) -> Ints:
    return np.concatenate([scores.notices, scores.warning[..., None]], axis=2)


def steady_summaries(scores: Scores) -> list[list[int] | None]:
    """For each stream, its notices and warning if all steps agree. Most need no more than a comparison."""
    summaries = _summaries(scores)
    steady = (summaries == summaries[0]).all(axis=(0, 2)).tolist()
    return [summary if same else None for summary, same in zip(summaries[0].tolist(), steady, strict=True)]


class Advisories:
    """`notices` maps a kind to its sensor, or to "" for the whole asset. It is replaced, never changed."""

    def __init__(self, journal: Journal) -> None:
        self.warning = False
        self.notices: dict[str, str] = {}
        self.latest: list[int] = []  # the summary of the last step that it followed
        self._journal = journal

    def follow(self, scores: Scores, stream: int) -> None:
        for step, summary in enumerate(_summaries(scores)[:, stream].tolist()):
            if summary == self.latest:
                continue
            *notices, warning = self.latest = summary
            if warning != self.warning:
                self._warn(scores, step, stream)
            found = {
                kind: "" if column == WHOLE_ASSET else scores.columns[stream][column][0]
                for kind, column in zip(NOTICES, notices, strict=True)
                if column != NO_NOTICE
            }
            if found != self.notices:
                self._notice(found, float(scores.widening[step, stream]))

    def _warn(self, scores: Scores, step: int, stream: int) -> None:
        self.warning = not self.warning
        if self.warning:
            line = f"warning: it has moved from its trained baseline: {describe(scores, step, stream)}"
            self._journal.say("warning", True, line)
        else:
            self._journal.say("warning", False, "warning cleared", logging.INFO)

    def _notice(self, found: dict[str, str], widening: float) -> None:
        for kind in NOTICES:
            if kind in found and found[kind] != self.notices.get(kind):
                about = found[kind] and f" ({found[kind]})"
                line = f"notice {kind}{about}: {_MEANINGS[kind].format(widening)}"
                self._journal.say(kind, True, line, logging.WARNING if kind in BLIND else logging.INFO)
            elif kind in self.notices and kind not in found:
                self._journal.say(kind, False, f"notice {kind} cleared", logging.INFO)
        self.notices = found
