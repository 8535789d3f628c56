"""Quality columns, which say that a reading is not to be used."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.table import Column
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.sensors import BAD

_GOOD = re.compile(r"good.*|ok|true|valid|gut|")
_BAD = re.compile(r"(bad|uncertain|questionable|error|stale|invalid).*|false")
OPC_GOOD = range(192, 256)


def bad_rows(column: Column, codes_too: bool) -> Bools | None:
    """The rows that a column marks as bad, or None if it does not speak of quality.

    As a code, 0 is good in OPC UA and PI and bad in OPC DA, where 192 is good. Without a 192 in sight,
    the commonest code is taken for the good one.
    """
    texts, index = column.spelled(slice(None))
    texts = [names.key(text).rstrip(".") for text in texts]
    codes = {i: int(text) for i, text in enumerate(texts) if re.fullmatch(r"-?[0-9]{1,12}", text)}
    if any(text and (_GOOD.fullmatch(text) or _BAD.fullmatch(text)) for text in texts):
        good = [i for i, text in enumerate(texts) if _GOOD.fullmatch(text)]
    elif codes_too and codes and len(texts) <= 64:
        counts = np.bincount(index)
        good = [i for i, code in codes.items() if code in OPC_GOOD] or [max(codes, key=counts.__getitem__)]
        good += [i for i, text in enumerate(texts) if not text]
    else:
        return None
    return ~np.isin(index, good)


def spoil(column: Column, bad: Bools) -> Column:
    """The column with its bad rows made BAD, and counted under a word of their own."""
    if not bad.any():
        return column
    codes = np.zeros(len(bad), np.uint32) if column.codes is None else column.codes.astype(np.uint32)
    codes[bad] = len(column.words)
    words = pl.concat([column.words, pl.Series(["bad quality"])])
    return replace(column, numbers=np.where(bad, BAD, column.numbers[:]), codes=codes, words=words)
