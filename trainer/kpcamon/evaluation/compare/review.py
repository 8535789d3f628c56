"""Whether a new model may replace the current one unseen, and what changed, in a few sentences."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kpcamon.evaluation.compare.misses import dropped_alarms
from kpcamon.evaluation.compare.rollout import describe_dropped
from kpcamon.evaluation.compare.sides import score_both
from kpcamon.training.settings import Settings
from kpcamon.training.trained import TrainedModel


class Review(NamedTuple):
    words: str
    hold_back: bool


def review(current: TrainedModel, new: TrainedModel, sources: Sequence[Any], settings: Settings) -> Review:
    sides = score_both(current, new, sources, settings)
    dropped = dropped_alarms(sides, settings)
    return Review(" ".join(describe_dropped(sides.axis, dropped)), any(each.missed for each in dropped))
