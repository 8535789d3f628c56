"""Bytes → JSON as devices really write it, and keys → their values."""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from operator import itemgetter, methodcaller
from typing import Any

import msgspec

from kpcamon_agent.config.presets import Keys
from kpcamon_agent.config.topics import CONTROL
from kpcamon_agent.payloads.frames import Unusable, excerpt

PLAIN = frozenset({float, int, bool, str})
Getter = Callable[[Mapping[str, Any]], Any]

_decode = msgspec.json.Decoder().decode
# Either a string, which is passed over, or a number that JSON cannot hold: NaN or infinity as Python and
# printf write them, or one of enormous size. Possessive, so that no input makes the search backtrack.
_STRING_OR_ODD_NUMBER = re.compile(
    r'"(?:[^"\\]++|\\.)*+"?+'
    r"|(?<![\w.+-])(-?+(?:(?i:nan|inf(?:inity)?+)|[\d.]{40,}+(?:[eE][+-]?+\d++)?+|[\d.]++[eE]\+?+\d{3,}+))"
)
_BLANKS = dict.fromkeys(range(32), " ")


def parse_json(payload: bytes) -> Any:
    """The payload's JSON, or its text if it is a bare word."""
    try:
        return _decode(payload)
    except (msgspec.DecodeError, ValueError):
        text = payload.decode("utf-8-sig", "replace").strip("\0" + string.whitespace)
    if text.startswith(("{", "[", '"')):
        with suppress(msgspec.DecodeError, ValueError):
            return _decode(_mended(text))
    elif not CONTROL.search(text) and "\ufffd" not in text:
        with suppress(ValueError):
            return float(text)
        return text
    raise Unusable("malformed", f"neither JSON nor a plain value: {excerpt(payload)}")


def _mended(text: str) -> str:
    """NaN, 1e999 or a stray byte in one field must not cost the others. A quoted number means the same."""
    return _STRING_OR_ODD_NUMBER.sub(
        lambda found: f'"{found[1]}"' if found[1] else found[0], text.translate(_BLANKS)
    )


@cache
def getter(keys: Keys) -> Getter:
    """A function that gives the value of the first of `keys` that an object has, or None."""
    dotted = [key.split(".") for key in keys if "." in key]
    if len(keys) == 1 and not dotted:
        return methodcaller("get", keys[0])

    def get(source: Mapping[str, Any]) -> Any:
        for key in keys:
            if key in source:
                return source[key]
        for path in dotted:
            found: Any = source
            for step in path:
                found = found.get(step) if type(found) is dict else None
            if found is not None:
                return found
        return None

    return get


def columns(items: Sequence[Any]) -> dict[str, tuple[Any, ...]] | None:
    """Objects with the same keys and plain values, as one object of columns. None for any other list."""
    if set(map(type, items)) != {dict} or len(set(map(len, items))) > 1:
        return None
    try:
        table = {key: tuple(map(itemgetter(key), items)) for key in items[0]}
    except KeyError:
        return None
    return table if PLAIN.issuperset(map(type, chain(*table.values()))) else None
