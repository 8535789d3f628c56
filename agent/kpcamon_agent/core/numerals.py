"""Numbers as people write them: `1.234,5`, `−3`, `0.5-`, `1.02 kW`.

The patterns are valid for `re` and for polars, so that a file's cells and live text follow one grammar.
"""

import re
import unicodedata

SIGN = r"[-+−–(]?"
MINUS = ("-", "−", "–", "(")
THOUSANDS = {"point": "[, '\u2019]", "comma": "[. '\u2019]"}
_UNIT = r" ?(?:(?:[^\W\d_]|[°%])[^\s.,:;]{0,11}|deg [CF])"


def _pattern(mark: str, thousands: str) -> str:
    digits = rf"(?:[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+|[0-9]+)(?:{mark}[0-9]*)?|{mark}[0-9]+"
    return (
        rf"^(?P<sign>{SIGN}) *(?P<digits>(?:{digits})(?:[eE][-+]?[0-9]+)?)(?P<after>[-)]?)(?P<unit>{_UNIT})?$"
    )


NUMBER = {"point": _pattern(r"\.", THOUSANDS["point"]), "comma": _pattern(",", THOUSANDS["comma"])}
_COMPILED = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
_LONGEST = 64


def read(text: str) -> tuple[float, str] | None:
    """The number and what follows it. None if there is no number, or two, as in `1,234`.

    A lone point is a decimal point, as it is for `float`.
    """
    text = unicodedata.normalize("NFKC", text).strip() if len(text) <= _LONGEST else ""
    point, comma = _COMPILED["point"].match(text), _COMPILED["comma"].match(text)
    match = point or comma
    if not match or (point and comma and "," in match["digits"]):
        return None
    size = float(re.sub(THOUSANDS["point" if point else "comma"], "", match["digits"]).replace(",", "."))
    negative = match["sign"] in MINUS or match["after"] == "-"
    return -size if negative else size, (match["unit"] or "").strip()
