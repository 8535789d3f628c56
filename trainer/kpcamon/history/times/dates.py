"""Dates and clock times as people write them → seconds."""

import functools
import re
from typing import NamedTuple

import numpy as np
import polars as pl

from kpcamon.history.cells.table import distinct
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.errors import InputError

DAY = 86_400

_MONTHS = (
    "jan|ene|gen|jän",
    "feb|fév|fev",
    "mar|mär|mrz|mrt",
    "apr|avr|abr",
    "may|mai|mei|mag|maj",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|aoû|ago",
    "sep|set",
    "oct|okt|ott|out",
    "nov",
    "dec|dez|déc|dic",
)
# Abbreviations that mean one offset everywhere, in hours. CST, IST and BST do not.
ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
ZONES |= {"mez": 1, "mesz": 2, "jst": 9, "est": -5, "edt": -4, "mdt": -6, "pdt": -7}

_PART = rf"[0-9]{{1,4}}|(?:{'|'.join(_MONTHS)})[a-zäéû]{{0,7}}"
_DATE = rf"(?<a>{_PART})[-/., ]+(?<b>{_PART})[-/., ]+(?<c>[0-9]{{1,4}})\.?"
_CLOCK = (
    r"(?<hour>[0-9]{1,5})[-:.](?<minute>[0-5][0-9])(?:[-:.](?<second>[0-5][0-9]|60)(?:[.,:](?<fraction>[0-9]+))?)?"
    r" ?(?:(?<half>[ap])\.? ?m\.?)? ?(?<zone>[a-z]{1,5})?"
    r" ?(?:(?<sign>[-+])(?<hours>[01]?[0-9]):?(?<minutes>[0-5][0-9])?)?(?: utc| ?\[.*\]| \(.*\))?"
)
_STAMP = rf"^(?:{_DATE}(?:[t _.,-]+|$))?(?:{_CLOCK})?$"
# A word just before or after a time of day.
_WORD = r"\p{L}[\p{L}\p{M}]*(?:\. ?\p{L}[\p{L}\p{M}]*\.)?\.?"
_HOURS = r"[0-9]{1,2}[:.][0-9]{2}(?:[:.][0-9]{2})?(?:[.,][0-9]+)?"
_BESIDE = (rf"(?:^| )(?<word>{_WORD}) ?(?<time>{_HOURS})", rf"(?:^| )(?<time>{_HOURS}) ?(?<word>{_WORD})")
_REWRITES = (
    (r"(\d)[年년] ?(\d+)[月월] ?(\d+)[日일] ?", "$1-$2-$3 "),
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"^([a-z]{3} +\d+) (\d+:\S+(?: [a-z]+)?) (\d{4})$", "$1 $3 $2"),  # C's ctime
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)[t _-]?(\d\d):?(\d\d):?(\d\d)", "$1-$2-$3 $4:$5:$6"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _-]?(\d\d):?(\d\d))?$", "$1-$2-$3 $4:$5"),
    (r" :?$", ""),
)


class AmbiguousDates(InputError):
    """Another file of the same history may settle it."""


class Stamps(NamedTuple):
    """For each text, NaN where it has no such part."""

    day: Floats  # midnight, in seconds since 1970 on the writer's clock
    clock: Floats  # seconds since midnight
    offset: Floats  # seconds ahead of UTC
    order: str | None = None  # of day and month, where these dates proved it


def share_of_stamps(text: pl.Series) -> tuple[float, float]:
    """The shares of texts that have the shape of a date, and of a clock time."""
    fields = _fields(text)
    with_colon = fields["hour"].is_not_null() & (fields["c"].is_not_null() | fields["text"].str.contains(":"))
    return int(fields["c"].is_not_null().sum()) / len(text), int(with_colon.sum()) / len(text)


def parse(where: str, text: pl.Series, order: str | None, zone_given: bool) -> Stamps:
    """`where` names the file and column. `zone_given` lets unknown zone abbreviations stand for that zone."""
    if stamps := _parse_padded(where, text, order):
        return stamps
    fields = _fields(text)
    day, proven = _days(where, fields.filter(pl.col("c").is_not_null()).unique(["a", "b", "c"]), order)
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "p"))
    fraction = ("0." + pl.col("fraction")).cast(pl.Float64).fill_null(0)
    clock = hour * 3600 + minute * 60 + second.fill_null(0) + fraction
    written = (hours * 3600 + minutes.fill_null(0) * 60) * pl.when(pl.col("sign") == "-").then(-1).otherwise(
        1
    )
    offset = written.fill_null(pl.col("zone").replace_strict(ZONES, default=None) * 3600)
    fields = fields.join(day, on=["a", "b", "c"], how="left", maintain_order="left")
    fields = fields.with_columns(clock=clock, offset=offset)
    unknown = fields.filter(pl.col("zone").is_not_null() & pl.col("offset").is_null())
    # Zones end in T, for time. On a clock that never passes 12, any other word could mean the afternoon.
    halves = unknown.filter(~pl.col("zone").str.contains("^..+t$"), pl.col("half").is_null())
    if len(halves) and halves["hour"].cast(pl.Int64).is_between(1, 12).all():
        raise InputError(
            f"{where} has {halves['text'][0]!r}, whose last word could be AM or PM; export 24-hour times"
        )
    if len(unknown) and not zone_given:
        raise InputError(
            f"{where} has {unknown['text'][0]!r}, whose zone is not clear; name it with --timezone"
        )
    sound = pl.col("c").is_null() | (pl.col("day").is_not_null() & (pl.col("clock").fill_null(0) <= DAY))
    parts = fields.select(pl.when(sound).then(name).cast(pl.Float64) for name in ("day", "clock", "offset"))
    return Stamps(parts["day"].to_numpy(), parts["clock"].to_numpy(), parts["offset"].to_numpy(), proven)


def _parse_padded(where: str, text: pl.Series, order: str | None) -> Stamps | None:
    """The commonest spellings, many times faster: ten characters of date, each read once, and a full time."""
    if (text == "").all() or not text.str.contains(
        r"^$|^[0-9./-]{10}[T ][0-9:]{8}(?:\.[0-9]+)?(?:Z|\+00:00)?$"
    ).all():
        return None
    is_bare = not (text.str.len_bytes() > 19).any()
    plain = text if is_bare else text.str.strip_suffix("Z").str.strip_suffix("+00:00")
    form = "%H:%M:%S%.f" if (plain.str.len_bytes() > 19).any() else "%H:%M:%S"
    clock = ("1970-01-01 " + plain.str.slice(11)).str.to_datetime(f"%F {form}", strict=False, cache=False)
    days, index = distinct(text.str.head(10))
    day = days.str.to_date("%Y-%m-%d", strict=False).dt.epoch("s").to_numpy()
    proven = None
    if not days.str.contains("^$|^[0-9]{4}-").all():
        day, _, _, proven = parse(where, days, order, False)
    if clock.null_count() > (text == "").sum():
        return None
    utc = (text.str.len_bytes() > plain.str.len_bytes()).to_numpy()
    return Stamps(
        day[index].astype(float), clock.dt.epoch("us").to_numpy() / 1e6, np.where(utc, 0.0, np.nan), proven
    )


def _fields(text: pl.Series) -> pl.DataFrame:
    plain = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(" {2,}", " ")
    for pattern, replacement in _REWRITES:
        plain = plain.str.replace(pattern, replacement)
    fields = plain.str.extract_groups(_STAMP).struct.unnest()
    odd = fields.select(
        pl.col("hour").is_null() | ~pl.col("zone").is_in([*ZONES]).fill_null(True)
    ).to_series()
    for pattern in _BESIDE if odd.any() else ():
        words = plain.filter(odd & (plain.str.len_chars() < 48)).str.extract_groups(pattern).struct["word"]
        for word, half in _halves(words.drop_nulls().unique().to_list()).items():
            english = plain.str.replace(pattern.replace(_WORD, pl.escape_regex(word)), f" ${{time}} {half}")
            plain = english.str.strip_chars().zip_with(odd, plain)
            fields = plain.str.extract_groups(_STAMP).struct.unnest()
    return fields.with_columns(text=text)


def _halves(words: list[str]) -> dict[str, str]:
    """AM or PM for each word, if all the languages that have these words agree."""
    bare = {word: re.sub(r"[. ]", "", word) for word in words if not re.fullmatch("[a-z]{2,3}t", word)}
    languages = _day_periods() if 0 < len(bare) <= 4 else []
    bare = {word: key for word, key in bare.items() if any(key in language for language in languages)}
    meanings = {tuple(map(each.get, bare.values())) for each in languages if each.keys() >= {*bare.values()}}
    return dict(zip(bare, map(str, meanings.pop()), strict=True)) if len(meanings) == 1 else {}


@functools.cache
def _day_periods() -> list[dict[str, str]]:
    """Each language's words for AM and PM, from Unicode's CLDR. Loading them takes a second."""
    from babel import Locale, localedata

    languages = (Locale(name) for name in localedata.locale_identifiers() if "_" not in name)
    widths = (width for language in languages for width in language.day_periods["format"].values())
    return [
        {re.sub(r"[.\s]", "", w[half].lower()): half for half in ("am", "pm") if half in w} for w in widths
    ]


def _days(where: str, dates: pl.DataFrame, order: str | None) -> tuple[pl.DataFrame, str | None]:
    """Each distinct (a, b, c) with its midnight, and the order of day and month if they prove one."""
    a, b, c = (pl.col(name).cast(pl.Int64, strict=False) for name in "abc")
    year_first = pl.col("a").str.contains("^[0-9]{4}$")
    unclear = dates.filter(~year_first & a.is_not_null() & b.is_not_null()).sort("text")
    proven = _order(where, unclear.select("text", a, b, c), order) if len(unclear) else None
    if "year-first" in (proven, order):
        year_first = a.is_not_null() & (c < 100)
    month_first = ~year_first & (a.is_null() | (b.is_not_null() & ((proven or order) == "month-first")))
    year = pl.when(year_first).then(a).otherwise(c)
    year = pl.when(year < 70).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
    month = pl.when(month_first).then(_month("a")).otherwise(_month("b"))
    day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    return dates.select("a", "b", "c", day=date.dt.epoch("s")), proven


def _month(name: str) -> pl.Expr:
    named = (pl.when(pl.col(name).str.contains(f"^(?:{word})")).then(i + 1) for i, word in enumerate(_MONTHS))
    return pl.coalesce(pl.col(name).cast(pl.Int64, strict=False), *named)


def _order(where: str, dates: pl.DataFrame, given: str | None) -> str | None:
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    proofs = {"day-first": dates.filter(a > 12, b <= 12), "month-first": dates.filter(b > 12, a <= 12)}
    proof = {order: rows["text"][0] for order, rows in proofs.items() if len(rows)}
    if given == "year-first" and dates.select(c.max() < 100).item():
        return None
    if not given and _last_field_moves_most(dates):
        days = dates.select((a * 12 + b) * 31 + c).to_series().sort().diff()
        if len(dates) > 2 and days.median() == 1:  # one day after another, or else a reading a year
            return "year-first"
        raise AmbiguousDates(
            f"{where} has {dates['text'][0]!r}, whose year is not clear; "
            "say which field it is with --date-order year-first, day-first or month-first"
        )
    if len(proof) == 2:
        raise InputError(
            f"{where} has both {' and '.join(map(repr, proof.values()))}; write all dates one way"
        )
    if given and proof and given not in proof:
        raise InputError(
            f"{where} has {next(iter(proof.values()))!r}, which is not {given}; check --date-order"
        )
    if not given and not proof and len(either := dates.filter(a != b, a <= 12)):
        raise AmbiguousDates(
            f"{where} has dates such as {either['text'][0]!r}, which could be day-first or month-first; "
            "say which with --date-order day-first or --date-order month-first"
        )
    return next(iter(proof), None)


def _last_field_moves_most(dates: pl.DataFrame) -> bool:
    """As it does in 26.03.13, 26.03.14, where it is the day."""
    a, b, c = (dates[name].to_numpy() for name in "abc")
    return bool(b.max() <= 12 and c.max() <= 31 and np.ptp(c) > max(np.ptp(a), np.ptp(b)))
