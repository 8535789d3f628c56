"""Units written inside cells, as in `980 W` and `1.02 kW`."""

import re
import unicodedata

_PREFIXES = {"n": -9, "μ": -6, "u": -6, "m": -3, "c": -2, "h": 2, "k": 3, "K": 3, "M": 6, "G": 9, "T": 12}
_SCALABLE = "W|Wh|VA|VAh|[vV][aA][rR]h?|V|A|Ah|Hz|Pa|bar|N|N·?m|J|Ω|[oO]hm|m|g|[lL]|s|S|B"
_PREFIXED = re.compile(rf"([{''.join(_PREFIXES)}]?)((?:{_SCALABLE})(?:/\w+)?)")
_OTHER = re.compile(
    r"%.?|°[cf]?|deg ?[cf]?|[cfkh]|rpm|psi[ag]?|pp[mb]|db|min|sec|[gl]pm|cfm|mph|ph"
    r"|n?m[23](/\w+)?|(t|1|in)/\w+",
    re.IGNORECASE,
)


def spelling(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).strip()


def is_unit(text: str) -> bool:
    return bool(_PREFIXED.fullmatch(spelling(text)) or _OTHER.fullmatch(spelling(text)))


def _split(unit: str) -> tuple[int, str]:
    """The power of ten and the unit without its prefix."""
    match = _PREFIXED.fullmatch(unit)
    return (_PREFIXES.get(match[1], 0), match[2]) if match else (0, unit)


def plainest(units: list[str]) -> str:
    """The unit nearest to having no prefix, which is what a dashboard scaled the others from."""
    return min(units, key=lambda unit: (abs(_split(unit)[0]), unit))


def factor(unit: str, wanted: str) -> float | None:
    """What turns `unit` into `wanted`, or None if they differ by more than an SI prefix."""
    (power, base), (wanted_power, wanted_base) = _split(unit), _split(wanted)
    return 10.0 ** (power - wanted_power) if base == wanted_base else None
