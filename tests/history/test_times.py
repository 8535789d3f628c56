from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from kpcamon_agent.errors import InputError

MOMENT = datetime(2026, 3, 14, 13, 5, 9, tzinfo=UTC).timestamp()


def table(*times, header="time"):
    return f"{header};a\n" + "".join(f"{time};{i}.5\n" for i, time in enumerate(times))


@pytest.mark.parametrize(
    ("text", "later"),
    [
        ("2026-03-14T13:05:09Z", 0),
        ("2026-03-14 13:05:09.250", 0.25),
        ("2026-03-14 13:05:09,25", 0.25),
        ("2026-03-14T13:05:09.250000000+00:00", 0.25),
        ("2026-03-14T18:35:09+05:30", 0),
        ("2026-03-14 08:05:09 -0500", 0),
        ("2026-03-14 14:05:09+01", 0),
        ("2026-03-14 14:05:09 CET", 0),
        ("2026-03-14 14:05:09 GMT+1", 0),
        ("2026-03-14 13:05", -9),
        ("2026/3/14 13:05:09", 0),
        ("2026.03.14.13.05.09", 0),
        ("2026-03-14_13-05-09", 0),
        ("2026年3月14日 13:05:09", 0),
        ("14.03.2026 13:05:09", 0),
        ("14 03 2026 13:05", -9),
        ("14/03/26 13:05:09", 0),
        ("3/14/2026 1:05:09 PM", 0),
        ("3/14/2026, 12:05:09\u202fam", -13 * 3600),
        ("3/14/2026 12:05:09 p.m.", -3600),
        ("14-Mar-26 13:05:09", 0),
        ("14. März 2026 13:05:09", 0),
        ("March 14, 2026 1:05:09 PM", 0),
        ("Sat, 14 Mar 2026 13:05:09 GMT", 0),
        ("Sat Mar 14 13:05:09 2026", 0),
        ("20260314T130509Z", 0),
        ("20260314130509", 0),
        ("202603141305", -9),
        ("2026-03-14", -47109),
        ("2026-03-13 24:00", -47109),
        (f"{MOMENT:.0f}", 0),
        (f"{MOMENT:.0f}.25", 0.25),
        (f"{MOMENT:.0f}250", 0.25),
        (f"{MOMENT:.0f}250000", 0.25),
        (f"{MOMENT:.0f}250000000", 0.25),
        ("46095.545243", 0),
    ],
)
def test_spelling(read, text, later):
    result = read(table(text))
    assert (result.times.tolist(), result.names) == ([MOMENT + later], ["a"])


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Date;Time", "14.03.2026;13:05:09"),
        ("Uhrzeit;Datum", "1:05:09 PM;2026-03-14"),
        ("Date;Time", "46095;0.545243"),
        ("Date;Time", "20260314;13:05:09"),
        ("exported;timestamp", "2026-04-01 00:00:01;2026-03-14 13:05:09"),
        ("", f"{MOMENT:.0f}"),
        ("event_time_ms", f"{MOMENT:.0f}000"),
    ],
)
def test_finding_the_time(read, header, cells):
    result = read(table(cells, cells.replace("509", "510").replace(":09", ":10"), header=header))
    assert (result.times[0], result.names) == (MOMENT, ["a"])


def test_a_sensor_with_time_in_its_name_is_a_sensor(read):
    for name in "Cycle time", "dT", "Ts", "T", "Tmin":
        assert read(table(31, 30, 32, header=name)).names == [name, "a"]


def test_counts(read):
    assert read(table(1, 2, 3, header="cycle"), time="CYCLE").times.tolist() == [1, 2, 3]
    assert read(table(1, 2, 3, header="cycle"), time="cycle", period=60.0).times.tolist() == [60, 120, 180]
    assert read(table(0, 500, header="Time (ms)")).times.tolist() == [0, 0.5]
    assert read(table(40000, 40001, header="time_s")).times.tolist() == [40000, 40001]


def test_times_of_day_run_on_past_midnight(read):
    assert read(table("23:59:59", "00:00:00", "00:00:01")).times.tolist() == [86399, 86400, 86401]
    assert read(table("00:00:01", "00:00:00", "23:59:59")).column("a") == [2.5, 1.5, 0.5]


def test_dates_that_could_be_either_way_are_refused(read):
    text = table("01/02/2026 10:00", "02/02/2026 10:00")
    with pytest.raises(InputError, match=r"a\.csv: column 'time'.*'01/02/2026 10:00'.*--date-order"):
        read(text)
    assert np.diff(read(text, date_order="day-first").times) == 86400
    assert np.diff(read(text, date_order="month-first").times) == 31 * 86400


def test_one_date_settles_the_order_even_in_another_file(read):
    early, late = "01/02/2026 10:00", "13/02/2026 10:00"
    assert np.diff(read(table(early, late)).times) == 12 * 86400
    assert np.diff(read(table(early), table(late)).times) == 12 * 86400


@pytest.mark.parametrize(
    ("times", "layout", "message"),
    [
        (["13/02/2026", "02/14/2026"], {}, "has both '13/02/2026' and '02/14/2026'"),
        (["13/02/2026"], {"date_order": "month-first"}, "not month-first; check --date-order"),
        (["26/03/14", "26/03/15"], {}, "year is not clear"),
        (["2026-02-28", "2026-02-30", "2026-03-01"], {}, "'2026-02-30', which is no time"),
        ([*["2026-03-14 10:00:00"] * 3, "10:30", "2026-03-14 11:00:00"], {}, "which is no time"),
        (["2026-03-14 10:00:00", *[""] * 30, "2026-03-15 10:00:00"], {}, "has empty cells"),
        (["noon", "later"], {}, "'noon', which is no time"),
        (["2026-03-14 10:00 IST"], {}, "name it with --timezone"),
        (["2026-03-29 02:30"], {"timezone": "Europe/Berlin"}, "skipped 2026-03-29 02:30"),
        (["2026-03-14"], {"timezone": "Berlin"}, "unknown timezone 'Berlin'"),
    ],
)
def test_refusals(read, times, layout, message):
    with pytest.raises(InputError, match=message):
        read(table(*times), **layout)


@pytest.mark.parametrize(("zone", "hours"), [("Europe/Berlin", 1), ("+05:30", 5.5), ("America/New_York", -4)])
def test_the_zone_applies_only_to_times_that_name_none(read, zone, hours):
    assert read(table("2026-03-14 13:05:09"), timezone=zone).times == MOMENT - hours * 3600
    assert read(table("2026-03-14 13:05:09Z"), timezone=zone).times == MOMENT
    assert read(table(MOMENT), timezone=zone).times == MOMENT


@pytest.mark.parametrize(
    ("cells", "period"),
    [
        ((0, 10, 20, 50, 60), 10.0),
        ((0, 0.5, 1, 1.5), 0.5),
        ((0, 9.9, 20.1, 29.8), 10.0),
        ((46095.5, 46095.625, 46095.75), 10800.0),
        ((46095, 46096, 46097), 86400.0),
    ],
)
def test_numeric_times_read_the_same_under_the_period_they_gave(read, cells, period):
    assert read(table(*cells), period=period).times.tolist() == read(table(*cells)).times.tolist()


def autumn(minutes):
    start = datetime(2026, 10, 24, 22, tzinfo=UTC)
    moments = [start + timedelta(minutes=m) for m in range(0, 360, minutes)]
    walls = [f"{moment.astimezone(ZoneInfo('Europe/Berlin')):%Y-%m-%d %H:%M:%S}" for moment in moments]
    return [moment.timestamp() for moment in moments], [f"{wall},{i}\n" for i, wall in enumerate(walls)]


@pytest.mark.parametrize("minutes", [10, 60])
@pytest.mark.parametrize("arrange", [list, reversed, lambda rows: sorted(rows, key=lambda row: row[:19])])
def test_the_repeated_autumn_hour(read, minutes, arrange):
    times, rows = autumn(minutes)
    result = read("time,a\n" + "".join(arrange(rows)), timezone="Europe/Berlin")
    assert result.times.tolist() == times
    assert result.column("a") == list(range(len(rows)))


def test_the_repeated_autumn_hour_in_a_long_file(read):
    times, rows = autumn(10)
    text = "tag,time,value\n" + "".join(f"{tag},{row}" for row in rows for tag in "ab")
    assert read(text, timezone="Europe/Berlin").times.tolist() == times


@pytest.mark.parametrize("zone", ["UTC", "+01:00", "America/Chicago"])
@pytest.mark.parametrize("minutes", [7, 10, 60])
@pytest.mark.parametrize("arrange", [list, reversed])
def test_a_repeated_hour_needs_its_zone(read, zone, minutes, arrange):
    with pytest.raises(InputError, match=r"2026-10-25 02:00:00 stands twice.*--timezone Europe/Berlin"):
        read("time,a\n" + "".join(arrange(autumn(minutes)[1])), timezone=zone)


def test_a_repeated_hour_needs_its_zone_when_sorted_too(read):
    with pytest.raises(InputError, match="--timezone Europe/Berlin"):
        read("time,a\n" + "".join(sorted(autumn(10)[1])))


def test_other_repeats_are_no_summer_time(read):
    rows = autumn(10)[1]
    on_another_night = "".join(rows).replace("-10-", "-08-")
    with pytest.raises(InputError, match="a clock was set back"):
        read("time,a\n" + on_another_night)
    once = [f"2026-10-25 {hour:02}:00:00,{hour}\n" for hour in range(6)]
    assert read("time,a\n" + "".join(once * 2)).column("a") == list(range(6))
