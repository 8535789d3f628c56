"""Column names: their one spelling, and finding the one that the user meant."""

import difflib
import fnmatch
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable

from kpcamon.text.wording import listed
from kpcamon_agent.errors import InputError

MAX_COLUMNS = 20_000
# `record`, like many exporters, puts an apostrophe before text that a spreadsheet would run as a formula.
APOSTROPHE = r"^'([-=+@])"
QUOTED_VALUE = r"^'([-+]?[0-9][^']*)'?$"  # a time or a number
_TIME_WORD = (
    "time|date|stamp|epoch|elapsed|zeit|datum|tijd|tid|heure|temps|horodatage|fecha|hora|czas|дата|время"
    "|时间|時間|日期|日時|日付|時刻|시간|x_value"
)
_BESIDE_IT = "t|unix|utc|local|iso|sample|source|uhr|stempel|s|sec|seconds|ms|us|ns|min|h|string|gmt|and|und"
_TIME_NAME = re.compile(rf"(?=.*(?:{_TIME_WORD}))(?:[\W_]*(?:{_TIME_WORD}|{_BESIDE_IT}))+[\W_]*")
_OFFSET_NAME = re.compile(
    r"(?:(?:utc|gmt|tz|time.?zone).?offset|offset.?(?:to|from)?.?(?:utc|gmt)|time.?zone|zeitzone|tz)"
    r"(?:.[a-z]{1,7})?"
)
_REMARK = re.compile(r" ?[(\[].*[)\]]$")  # a unit, as a rule
_VALUE = r"value|val|reading|wert|valeur|valor|valore|waarde|значение|数值|值|値"
_VALUE_NAME = re.compile(rf"(?:present|var|raw|mess|avg|min|max)?[\W_]*(?:{_VALUE})s?|avg|average|min|max")
# A quality is nearly always that of a reading. A status is as often that of a machine.
_QUALITY = (
    r"qualit[yäéà]t?|qual|calidad|качество|质量|品[质質]|validity|valid|is_?good|integrity|questionable"
)
_FLAG = rf"(?:(?P<sure>{_QUALITY})|status|flag|状态|(?<![a-z])(?:qc?|sts)(?![a-z]))(?:.?code|.?flag)?"
_FLAG_NAMES = [rf"(?P<stem>.*?)[\W_]*{_FLAG}\W*(?:[._]\d+)?", rf"{_FLAG}[\W_]+(?P<stem>.+?)[)\]]?"]


def tidy(name: str) -> str:
    """A name as it is shown and saved. Spreadsheets wrap headers, and macOS splits accents off."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())


@functools.lru_cache(1 << 16)
def key(name: str) -> str:
    """What two names have in common when they mean the same column."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def words_of(name: str) -> str:
    """`OutdoorAir_Temp1` as `outdoor air temp 1`."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name.replace("kWh", "kwh"))).lower()


def assignments(option: str, texts: Iterable[str]) -> dict[str, str]:
    """Options such as `end=Finish`, by the key of what stands before the sign."""
    if wrong := [text for text in texts if "=" not in text]:
        raise InputError(f"{option} {wrong[0]!r} has no '='; write it like end=Finish or PM02=overhaul")
    return {key(name): value.strip() for name, _, value in (text.partition("=") for text in texts)}


def names_time(name: str) -> bool:
    """True for `Date/Time`, `timestamp_ms` or `Time (CET)`, and not for `Cycle time`."""
    words = (
        re.sub(r"(?<=utc|gmt)[-+\d: ]+|\(([a-z]{2,3}t|\w+/\w+)\)", "", key(name)) if len(name) < 48 else ""
    )
    return len(words) < 32 and bool(_TIME_NAME.fullmatch(words))


def names_offset(name: str) -> bool:
    """True for `UTC Offset (minutes)` or `Time zone`."""
    return bool(_OFFSET_NAME.fullmatch(stem(name)) or re.fullmatch(r"offset\W*(min|h)[a-z]*\W*", key(name)))


def names_value(name: str) -> bool:
    """True for `Value` or `Reading (°C)`, which do not say what was measured."""
    return len(name) < 48 and bool(_VALUE_NAME.fullmatch(_REMARK.sub("", key(name))))


def names_flag(name: str) -> tuple[str, bool] | None:
    """For `Flow Quality` or `Status`: the `stem` of the column that it names, and whether it says quality."""
    for pattern in _FLAG_NAMES if len(name) < 200 and re.search(_FLAG, key(name)) else ():
        if match := re.fullmatch(pattern, key(name)):
            return stem(match["stem"]), bool(match["sure"])
    return None


def stem(name: str) -> str:
    """`flow` for `Flow (m³/h)` or `Flow.Value`."""
    return re.sub(rf"[\W_](?:{_VALUE}|pv)$", "", _REMARK.sub("", key(name)))


def matching(pattern: str, keys: Collection[str]) -> set[str]:
    """The key that has this very name or, if none has, those that its * and ? match."""
    wanted = key(pattern)
    if wanted in keys:
        return {wanted}
    return set(fnmatch.filter(keys, wanted.replace("[", "[[]")))  # brackets hold units, as in `flow [l/s]`


def left_out(only: Collection[str], ignore: Collection[str], keys: Collection[str]) -> set[str]:
    """The keys that --only and --ignore rule out. A name that is given in full wins over a pattern."""
    wanted = {each for pattern in only for each in matching(pattern, keys)} if only else set(keys)
    unwanted = {each for pattern in ignore for each in matching(pattern, keys)}
    unwanted -= set(map(key, only)) - set(map(key, ignore))
    return (set(keys) - wanted) | unwanted


def suggestion(wanted: Iterable[str], known: Iterable[str]) -> str:
    """The end of a message about missing names: the near misses, or else what there is."""
    names = {key(name): name for name in known}
    close = []
    for name in map(key, wanted):
        is_pattern = "*" in name  # which spells out only a part of a name, and so is less like any
        close += difflib.get_close_matches(name, names, cutoff=0.2 if is_pattern else 0.6)
    if close:
        return f"did you mean {listing(names[match] for match in dict.fromkeys(close))}?"
    return f"there is {listing(names.values())}"


def listing(names: Iterable[str], most: int = 8) -> str:
    return listed([repr(name[:80]) for name in names], most)


class NoSuchColumn(InputError):
    """`option` is the one that named it."""

    option = ""


def no_such_column(where: str, option: str, name: str, known: Iterable[str]) -> NoSuchColumn:
    fault = "matches no column" if re.search("[*?]", name) else "is no column"
    error = NoSuchColumn(f"{where}: {option} names {name!r}, which {fault}; {suggestion([name], known)}")
    error.option = option
    return error


def check_width(where: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{where}: {width:,} columns or tags, and the limit is {MAX_COLUMNS:,}; export one machine's"
        )
