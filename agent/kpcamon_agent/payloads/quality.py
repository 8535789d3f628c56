"""What the fields beside a value say of it: qualities, status codes and flags such as `success`."""

import re
from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from kpcamon_agent.config.presets import Extractor
from kpcamon_agent.core.sensors import to_state
from kpcamon_agent.payloads.frames import MAX_LABEL, Refused, excerpt
from kpcamon_agent.payloads.json_text import getter

# OPC DA's good qualities run from 192 to 219, and Ignition's provisional, initial, overload and backfill are
# 200 to 203. Ignition also calls 0 good, but in OPC DA and Sparkplug that is bad.
GOOD_CODES = range(192, 220)
_BAD_CODES = (*range(0, 33, 4), 64, 68)  # OPC DA's kinds of bad, then uncertain and last usable value
_BAD_WORDS = ("false", "invalid", "stale", "error", "fail", "questionable")
# An OPC UA variant of the type StatusCode stands in place of a bad value (OPC 10000-14, 5.3.2).
_VARIANT_TYPE_KEYS = ("Type", "UaType")
_STATUS_TYPES = (19, "StatusCode")
_NOT_GOOD_TOP_BYTES = (0x40, 0x42, 0x80, 0x81)  # of the status codes that OPC UA defines
_PRINTED_CODE = re.compile(r"(?:^|\()0x([0-9a-f]{1,8})\)?\Z")
_code_of = getter(("Code", "code", "value", "Symbol", "symbol", "name"))

# A capital Q is left out, since that is a PLC's output.
_KINDS = r"quality|status(?:_?code)?|success|(?:is_?)?(?:valid|good)|(?-i:q)"
_FLAG_KEY = re.compile(rf"(.*?)[ _./-]?({_KINDS})", re.IGNORECASE)
_OWNERS_OF_ALL = ("", "data", "opc", "opcua", "tag", "value")  # as in `data_quality`
ALL = ""  # the owner of a flag that is about the whole object


class Flag(NamedTuple):
    owner: str  # the key of the value that it is about, or ALL
    refusal: Refused | None  # None if it says that the value is good


def flags_among(fields: Mapping[str, Any], sensors: Collection[str], prefix: str = "") -> dict[str, Flag]:
    """By key, the fields that nobody declared but that plainly are flags, by both their name and value.

    A `quality` of "grade B" or 97.5 is a product's, and a `status` of "error" is the machine's.
    """
    flags = {}
    for key, said in fields.items():
        if type(said) is float or not (parts := flag_key(key)) or prefix + key in sensors:
            continue
        owner, kind = parts
        if kind == "good" and not ("value" in fields or "Value" in fields):  # or else it may be about parts
            continue
        if owner.lower() in _OWNERS_OF_ALL:
            owner = ALL
        elif owner not in fields:
            continue
        if (is_good := _plain_meaning(kind, said)) is not None:
            flags[key] = Flag(owner, None if is_good else _refusal(key, said))
    return flags


def flag_key(key: str) -> tuple[str, str] | None:
    """For a name such as `temp_quality`: whose flag it would be, and its kind."""
    return _split_key(key) if len(key) <= MAX_LABEL else None


@lru_cache(maxsize=4096)
def _split_key(key: str) -> tuple[str, str] | None:
    found = _FLAG_KEY.fullmatch(key)
    return (found[1], found[2].lower()) if found else None


def _plain_meaning(kind: str, said: Any) -> bool | None:
    """Whether a flag of this kind says good or bad. None if it may well mean something else."""
    is_status = kind.startswith("status")
    if type(said) is dict:
        said = _code_of(said)
        is_status = True
    if type(said) is bool:
        return None if is_status else said
    if type(said) is str:
        word = to_state(said)
        if code := _PRINTED_CODE.search(word[-12:]):  # as in Telegraf's "StatusBadTimeout (0x800A0000)"
            return is_good_status(int(code[1], 16)) if is_status or kind == "quality" else None
        if word.removeprefix("status").startswith(("good", "bad", "uncertain")):
            return word.removeprefix("status").startswith("good")
        if not is_status and word.startswith(_BAD_WORDS):
            return False
        said = int(word) if word.isdecimal() and len(word) <= 10 else None
    if type(said) is not int or kind == "q":
        return None
    if said >> 24 in _NOT_GOOD_TOP_BYTES:
        return False
    if is_status:
        return None
    if kind == "quality":
        return said in GOOD_CODES if said in GOOD_CODES or said in _BAD_CODES else None
    return bool(said) if said in (0, 1) else None


def _refusal(key: str, said: Any, is_plain: bool = True) -> Refused:
    return Refused(f"the publisher marks it as bad: {excerpt(key)} is {excerpt(said)}", is_plain)


def is_good_status(status: Any) -> bool:
    """OPC UA leaves a good status out. The top two bits of a code are set for uncertain and for bad."""
    if type(status) is dict:
        status = _code_of(status)
    if type(status) is int:
        return 0 <= status < 1 << 30
    return status is None or (type(status) is str and status.lower().startswith("good"))


class Qualities:
    """The keys that an `Extractor` names for qualities, status codes and errors, and what they hold."""

    def __init__(self, layout: Extractor, sensors: Collection[str]) -> None:
        usual = Extractor()
        self.declared = (layout.quality, layout.good) != (usual.quality, usual.good)
        self._sensors = sensors
        self._good = _good_words(layout.good)
        self._layout = layout
        self.quality = getter(layout.quality)
        self._status = getter(layout.status)
        self._variant_type = getter(_VARIANT_TYPE_KEYS)
        self._error = getter(layout.errors)

    def flags(self, fields: Mapping[str, Any], prefix: str = "") -> dict[str, Flag]:
        """`flags_among`, unless the config says where the quality is."""
        return {} if self.declared else flags_among(fields, self._sensors, prefix)

    def of_item(self, item: Mapping[str, Any]) -> Refused | None:
        """Why the one value of this object is not to be used."""
        if self._layout.errors and (error := self._error(item)):
            return _refusal("error", error)
        return self.by_keys(item) or self.by_flags(item)

    def by_keys(self, holder: Mapping[str, Any]) -> Refused | None:
        """Under these keys, whatever is not known to be good is bad."""
        if self._layout.status:
            if self._variant_type(holder) in _STATUS_TYPES:
                return Refused("the publisher sends a status code in its place")
            if not is_good_status(status := self._status(holder)):
                return _refusal(_key_in(holder, self._layout.status), status)
        quality = self.quality(holder)
        if quality is None:
            return None
        word = "true" if quality is True else to_state(quality)
        if word in self._good or word.startswith("good"):
            return None
        if type(quality) is dict and _code_of(quality) is not None and is_good_status(quality):
            return None
        is_plain = _plain_meaning("quality", quality) is False
        return _refusal(_key_in(holder, self._layout.quality), quality, is_plain)

    def by_flags(self, holder: Mapping[str, Any]) -> Refused | None:
        for owner, refusal in self.flags(holder).values():
            if refusal and owner == ALL:
                return refusal
        return None


@cache
def _good_words(good: tuple[str, ...]) -> frozenset[str]:
    words = frozenset(map(to_state, good))
    return words.union(map(str, GOOD_CODES)) if "192" in words else words


def _key_in(holder: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    return next((key for key in keys if key in holder), keys[0])


def judged_point(fields: dict[str, Any], tags: Mapping[str, Any], sensors: Collection[str]) -> dict[str, Any]:
    """The fields of an Influx point less its flags, which may stand among its fields or its tags."""
    flags = flags_among(tags, sensors) | flags_among(fields, sensors)
    if not flags:
        return fields
    refusals = {owner: refusal for owner, refusal in flags.values() if refusal}
    return {
        key: refusals.get(ALL) or refusals.get(key) or value
        for key, value in without_flags(fields, flags).items()
    }


def without_flags(fields: Mapping[str, Any], flags: Collection[str]) -> dict[str, Any]:
    """Telegraf's OPC UA input puts a `DataType` beside its `Quality`, which is no sensor either."""
    left_out = {*flags, "DataType"} if "Quality" in flags else flags
    return {key: value for key, value in fields.items() if key not in left_out}
