"""An asset's logbook: what people have said about it, as verdicts and mutes.

A file is one JSON object, a `Logbook`. Nothing is ever taken out of it: what is taken back is marked.
The classes here are the format, and change only with FORMAT. Times are in seconds since 1970. A `start` or
an `end` is the time of a step in the data, and any other time is by the gateway's clock.
"""

from typing import Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kpcamon_agent.core.model import Model

FORMAT = 1


class Signature(Struct):
    """Who said something, when and why."""

    time: float
    user: str = ""
    note: str = ""


class Acceptance(Struct, kw_only=True):
    """The baseline that an accept made."""

    model_id: str  # of the model that it made
    parent_id: str  # of the model that was in use before
    configured_id: str  # of the model in the config, under which alone this baseline is used
    kind: str  # "offset" or "way of running"
    moved: dict[str, float]  # by column, in its own unit
    change: str  # all that changed, in words
    alarm_start: float | None = None  # of the alarm that it ended, if it ended one
    alarm_sensor: str = ""  # that raised that alarm

    @classmethod
    def of(cls, model: Model, configured_id: str) -> Self:
        """That which made this model."""
        change = model.changes[-1]
        return cls(
            model_id=model.id,
            parent_id=change.parent,
            configured_id=configured_id,
            kind=change.kind,
            moved=change.moved,
            change=str(change),
        )


class Verdict(Struct, kw_only=True):
    """From `start` to `end`, both included, the machine was normal or had a fault."""

    kind: Literal["normal", "fault"]
    start: float
    end: float
    said: Signature
    case: int | None = None  # a warning can be accepted, and has no case
    name: str = ""  # of the fault
    accepted: Acceptance | None = None
    withdrawn: Signature | None = None  # by `accept --undo`, or by a later `close` of the same case

    @property
    def words(self) -> str:
        if self.kind == "normal":
            return "normal"
        return f"a fault ({self.name})" if self.name else "a fault"


class Mute(Struct, kw_only=True):
    """The sensor's readings after `start` and up to `end` are not to be trusted."""

    sensor: str
    start: float
    end: float | None = None  # None while it lasts
    until: float  # when it ends by itself
    said: Signature
    withdrawn: Signature | None = None  # by `mute --undo`, or by a later mute of the same sensor


class Logbook(Struct, kw_only=True):
    """The lists are in the order in which things were said."""

    format: int = FORMAT
    asset: str
    verdicts: list[Verdict] = []
    mutes: list[Mute] = []

    def standing_verdicts(self) -> list[Verdict]:
        """Those that count. Where a case was both closed and accepted, the accepted steps are normal.

        A machine may fail, be repaired and then run a little differently, all under one alarm.
        """
        standing = [verdict for verdict in self.verdicts if not verdict.withdrawn]
        accepted_from = {verdict.case: verdict.start for verdict in standing if verdict.accepted}
        counted = []
        for verdict in standing:
            if verdict.accepted or verdict.case not in accepted_from:
                counted.append(verdict)
            elif verdict.start < accepted_from[verdict.case]:
                just_before = accepted_from[verdict.case] - 0.001
                counted.append(replace(verdict, end=min(verdict.end, just_before)))
        return counted

    def judged_cases(self) -> set[int]:
        return {each.case for each in self.verdicts if each.case is not None and not each.withdrawn}

    def acceptances(self, configured_id: str | None = None) -> list[Acceptance]:
        """Those that stand, perhaps under one configured model alone. The last of these is then in use."""
        standing = [each.accepted for each in self.verdicts if each.accepted and not each.withdrawn]
        return [each for each in standing if configured_id in (None, each.configured_id)]

    def standing_mutes(self) -> list[Mute]:
        return [mute for mute in self.mutes if mute.end is None]


class _Version(Struct):
    format: int


def encode_logbook(logbook: Logbook) -> bytes:
    return msgspec.json.format(msgspec.json.encode(logbook), indent=1) + b"\n"


def decode_logbook(content: bytes) -> Logbook:
    """ValueError says why it cannot be used."""
    try:
        text = content.decode("utf-8-sig")  # a person may have mended it in an editor
        version = msgspec.json.decode(text, type=_Version).format
        if version > FORMAT:
            raise ValueError(f"it has format {version}, and this agent reads up to {FORMAT}")
        return msgspec.json.decode(text, type=Logbook)
    except msgspec.MsgspecError as error:
        raise ValueError(f"it is damaged: {error}") from None
