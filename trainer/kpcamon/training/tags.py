"""A site's way of naming tags, such as `North.{asset}.{sensor}`."""

import re

from kpcamon.history import names
from kpcamon_agent.errors import InputError

ASSET, SENSOR = "{asset}", "{sensor}"
# A machine's name may be in pieces, as `Pump_1` is in `{asset}_{asset}_{sensor}`.
_WHOLE_ASSET = r"\{asset\}(?:[^{}]+\{asset\})*"
_PLACEHOLDER = re.compile(rf"({_WHOLE_ASSET}|\{{sensor\}})")
# The machine's name is the shortest that fits, so `P1_oil_temp` is the `oil_temp` of `P1`.
_WILDCARDS = {ASSET: ".+?", "*": ".*?", "?": "."}
_MOST_WILDCARDS = 4  # each multiplies the time that a tag takes to be ruled out


class TagPattern:
    def __init__(self, text: str) -> None:
        self.text = text
        pieces = _PLACEHOLDER.split(names.tidy(text))
        placeholders = pieces[1::2]
        if len(placeholders) != 2 or placeholders.count(SENSOR) != 1:
            raise InputError(f"tags {text!r} must name the machine and the sensor: 'North.{ASSET}.{SENSOR}'")
        if not pieces[2]:
            raise InputError(f"tags {text!r}: write what stands between {ASSET} and {SENSOR}, such as a dot")
        if text.count("*") + text.count(ASSET) > _MOST_WILDCARDS:
            raise InputError(f"tags {text!r} has more than {_MOST_WILDCARDS} of * and {ASSET}: use fewer")
        self._regex = re.compile("".join(map(_regex_of, pieces)), re.IGNORECASE)

    def split(self, tag: str) -> tuple[str, str] | None:
        """The machine and the sensor that a tag names, or None if it does not fit."""
        found = self._regex.fullmatch(tag)
        return (found["asset"].strip(), found["sensor"].strip()) if found else None


def _regex_of(piece: str) -> str:
    if piece == SENSOR:
        return "(?P<sensor>.+)"
    words = re.split(r"(\{asset\}|\*|\?)", piece)
    regex = "".join(_WILDCARDS.get(word) or re.escape(word) for word in words)
    return f"(?P<asset>{regex})" if piece.startswith(ASSET) else regex


def filled(pattern: str, asset: str, sensor: str) -> str:
    """In one pass, since a name may itself have braces in it."""
    return _PLACEHOLDER.sub(lambda found: sensor if found[0] == SENSOR else asset, pattern)
