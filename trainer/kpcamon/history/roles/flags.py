"""Quality columns, which say that a reading is not to be used."""

import re
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.table import Column
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.errors import InputError

MAX_FLAGS = 64
OPC_DA_GOOD = range(192, 256)
OPC_UA_UNCERTAIN = 1 << 30  # and every code above it is uncertain or bad

# A reading that is in alarm, or overridden, is still a reading.
_GOOD = re.compile(r"good.*|ok|valid|normal|gut|gültig|bon|buen[oa]|好|良好|正常|.*alarm.*|overridden")
_BAD = re.compile(r"bad|uncertain|questionable|suspect|error|stale|invalid|fault|fail|down|null|schlecht|坏")
_YES, _NO = {"true", "yes", "1"}, {"false", "no", "0"}


class Flags:
    """A column's cells as statements about the readings in the same rows."""

    def __init__(self, column: Column) -> None:
        self.name = column.name
        texts, self.index = column.spelled(slice(None))
        self.texts = [names.key(text).strip("{}[]. ") for text in texts[: MAX_FLAGS + 1]]
        self.few = len(texts) <= MAX_FLAGS and not any(re.fullmatch(r"-?\d+\.\d+", text) for text in texts)
        self.shares = np.bincount(self.index) / len(self.index)
        whole = (text for text in self.texts if re.fullmatch(r"-?[0-9]{1,12}|0x[0-9a-f]{1,8}", text))
        self.codes = {text: int(text, 16 if "x" in text else 10) for text in whole}

    @property
    def unmistakable(self) -> bool:
        """It says Good or Bad, or is mostly OPC's 192, as the state of no machine is."""
        named = any(re.match(r"(good|bad|好$|坏$)", text) for text in self.texts)
        return self.few and (named or self.codes.get(self.texts[self.shares.argmax()]) == 192)

    @property
    def coded(self) -> bool:
        """It has codes, letters or mostly blanks, rather than the words of a state."""
        brief = all(len(text) < 3 or text in self.codes for text in self.texts)
        return self.few and (brief or not self.texts[self.shares.argmax()])

    @cached_property
    def good(self) -> list[str]:
        """The cells that are good by a known convention."""
        texts = set(self.texts) - {""}
        name = names.key(self.name)
        if re.search("questionable|invalid", name):
            return [*texts & _NO]
        if re.search("valid|good", name) or "true" in texts:
            return [*texts & _YES] + [text for text in texts if _GOOD.fullmatch(text)]
        if self.codes and all(not 0 < code % 2**32 < OPC_UA_UNCERTAIN for code in self.codes.values()):
            return [text for text, code in self.codes.items() if not code]
        words = [
            text for text in texts if _GOOD.fullmatch(text) and (text[0] == "g" or not _BAD.search(text))
        ]
        return words + [text for text, code in self.codes.items() if code in OPC_DA_GOOD]

    def marks_stuck(self, values: Column) -> bool:
        """It has one usual cell, and beside any other the readings are one placeholder."""
        rare = self.index != self.shares.argmax()
        if re.search("mode|state", names.key(self.name)):  # a stop, which is no bad reading
            return False
        return self.few and 5 <= rare.sum() <= len(rare) / 5 and _stuck(values, rare) > _stuck(values, ~rare)

    def bad_rows(self, where: str, values: Column) -> Bools:
        """A blank is good. With no convention to go by, so is the usual cell among readings that move."""
        good = self.good
        share = dict(zip(self.texts, self.shares, strict=False))
        unknown = [
            i for i, text in enumerate(self.texts) if text and text != "false" and not _BAD.search(text)
        ]
        if not good and unknown and (self.codes or share.get("", 0) < 0.25):
            moving = [i for i in unknown if not _stuck(values, self.index == i)] or unknown
            usual = max(moving, key=self.shares.__getitem__)
            if not self.few or 2 * self.shares[usual] <= self.shares[moving].sum():
                raise self.unclear(where, "write Good and Bad in it")
            good = [self.texts[usual]]
        return ~np.isin(self.index, [i for i, text in enumerate(self.texts) if text in good or not text])

    def unclear(self, where: str, remedy: str = "") -> InputError:
        usual = self.texts[self.shares[: len(self.texts)].argmax()]
        remedy = remedy or f"give --quality {self.name!r} if only the rows with {usual!r} are good"
        return InputError(
            f"{where}: column {self.name!r} ({names.listing(self.texts, 4)}) may mark bad readings; "
            f"{remedy}, or --ignore {self.name!r} if every reading is good"
        )


def _stuck(values: Column, rows: Bools) -> bool:
    numbers = values.numbers[:][rows]
    numbers = numbers[np.isfinite(numbers)]
    return bool((numbers == numbers[:1]).all())


def apply_all(where: str, values: list[Column], beside: list[Column], given: str | None) -> list[Column]:
    """Where a row is one reading: the values under its quality columns, which are taken out of `beside`."""
    for column in [column for column in beside if column.name == given or not given]:
        stem, sure = names.names_flag(column.name) or (None, False)
        named = stem is not None and bool(re.fullmatch("|value|data|opc|tag|var|point|sample", stem))
        if not (given or named or column.codes is not None or len(np.unique(column.numbers[:1000])) < 5):
            continue
        flags = Flags(column)
        if named and not (given or sure or flags.good or flags.coded or len(flags.texts) == 1):
            raise flags.unclear(where)
        if given or named or flags.unmistakable or flags.marks_stuck(values[0]):
            bad = flags.bad_rows(where, values[0])
            values = [spoil(each, bad) for each in values]
            beside.remove(column)
    return values


def spoil(column: Column, bad: Bools) -> Column:
    """The column with its bad rows made BAD, and counted under a word of their own."""
    if not bad.any():
        return column
    codes = np.zeros(len(bad), np.uint32) if column.codes is None else column.codes.astype(np.uint32)
    codes[bad] = len(column.words)
    words = pl.concat([column.words, pl.Series(["bad quality"])])
    return replace(column, numbers=np.where(bad, BAD, column.numbers[:]), codes=codes, words=words)
