"""The kinds of episode, most urgent first, and how the report shows each."""

from typing import NamedTuple

from kpcamon.evaluation.episodes import ALARM, DEAD, GAP, WARNING
from kpcamon.reporting.figure import BLUE, GREY, ORANGE, PURPLE, RED, SLATE

WATCHED = "Watched"
BLIND_NOTICES = ("running_while_off", "frozen")
OTHER_NOTICES = ("appears_off", "retrain_due", "feed_differs", "outside_experience", "setting_changed")


class Kind(NamedTuple):
    title: str
    lane: str
    colour: str
    state: str = ""  # a clause, with {} for the sensor and {be} for its verb
    meaning: str = ""
    whole: str = "the machine"  # stands for the sensor where none is named
    listed: bool = True  # else it is routine, and is on the timeline alone


KINDS = {
    ALARM: Kind("Alarm", "Alarm", RED),
    WARNING: Kind("Warning", "Warning", ORANGE),
    "running_while_off": Kind(
        "Running while off",
        "Notice",
        PURPLE,
        "the machine {be} running while counted as off",
        "Nothing is watched meanwhile. Check the off condition and its sensor.",
    ),
    "frozen": Kind(
        "Frozen",
        "Notice",
        PURPLE,
        "{} {be} frozen",
        "A reading that does not move can hide a fault.",
        "the data",
    ),
    DEAD: Kind("Dead sensor", "Dead sensor", PURPLE, "{} {be} dead", "A fault there goes unseen."),
    GAP: Kind("No data", WATCHED, SLATE, "there is no data"),
    "stale": Kind("Too few sensors", WATCHED, PURPLE, "too few sensors are reporting"),
    "appears_off": Kind(
        "Appears off",
        "Notice",
        BLUE,
        "the machine {be} at what looks like a stop",
        "Training saw no stop. Retrain with --off-when.",
    ),
    "retrain_due": Kind(
        "Retrain due",
        "Notice",
        BLUE,
        "{} {be} beyond what the model knows",
        "Retrain on a history that includes this time.",
    ),
    "feed_differs": Kind(
        "Feed differs",
        "Notice",
        BLUE,
        "the feed of {} {be} unlike that of training",
        "Check its unit, its scale and its rate.",
    ),
    "outside_experience": Kind(
        "Outside experience",
        "Notice",
        BLUE,
        "{} {be} outside what the model has seen",
        "Small faults are harder to see there.",
    ),
    "setting_changed": Kind(
        "Setting changed",
        "Notice",
        BLUE,
        "{} {be} set differently than in training",
        "That is no fault in itself.",
    ),
    "off": Kind("Switched off", WATCHED, GREY, "the machine is switched off", listed=False),
    "warming_up": Kind("Warming up", WATCHED, "#7fb6e6", "the monitor is warming up", listed=False),
}
URGENCY = {kind: rank for rank, kind in enumerate(KINDS)}
