"""Times in several columns, in a format of their own, or with their offset from UTC beside them."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.errors import InputError

MOMENTS = [datetime(2026, 3, 27, 20, tzinfo=UTC) + timedelta(minutes=90 * i) for i in range(50)]
TIMES = [moment.timestamp() for moment in MOMENTS]


def table(head, form, zone="UTC"):
    rows = [f"{moment.astimezone(ZoneInfo(zone)):{form}},{i % 7}.5\n" for i, moment in enumerate(MOMENTS)]
    return f"{head},flow\n" + "".join(rows)


@pytest.mark.parametrize(
    ("head", "form", "options"),
    [
        ("Year,Month,Day,Hour,Minute", "%Y,%m,%d,%H,%M", {}),
        ("Tag,Monat,Jahr,Stunde,Minute,Sekunde", "%d,%m,%Y,%H,%M,%S", {}),
        ("#YY,MM,DD,hh,mm", "%y,%m,%d,%H,%M", {}),
        ("Year,DOY,Time", "%Y,%j,%H%M", {}),
        ("Year,Month,Day,Time", "%Y,%m,%d,%H:%M", {}),
        ("Y,M,D,H,Mi", "%Y,%m,%d,%H,%M", {}),
        ("ts_year,ts_month,ts_day,ts_hour,ts_minute", "%Y,%b,%d,%H,%M", {}),
        ("Date,Time,AM/PM", "%F,%I:%M,%p", {}),
        ("Date,a,b", "%F,%H,%M", {"time": "Date,a,b"}),
        ("Date,Hour,Min", "%F,%H,%M", {}),
        ("Date,Time", "%F,%H%M%S", {}),
        ("time,Year,Month,Hour,Weekday", "%F %T,%Y,%m,%H,%u", {}),
        ("time", "'%F %T'", {}),
        ("time", "%y.%m.%d %H:%M", {}),
        ("time", "%y/%m/%d %H:%M:%S", {"date_order": "year-first"}),
        ("a,b,c,d,e", "%Y,%m,%d,%H,%M", {"time": list("abcde")}),
        ("a,b,c,d,e", "%d,%m,%y,%H,%M", {"time": "a,b,c,d,e", "time_format": "%d %m %y %H %M"}),
        ("d,n,t", "%F,,%T", {"time": ["t", "d"]}),
        ("d,t", "%d%m%y,%H%M", {"time": ["d", "t"], "time_format": "%d%m%y %H%M"}),
        ("time", "%d%m%y%H%M", {"time_format": "%d%m%y%H%M"}),
        ("at", "[%d/%b/%Y:%H:%M:%S.%f %z]", {"time_format": "[%d/%b/%Y:%H:%M:%S.%f %z]"}),
    ],
)
def test_every_form_gives_the_same_times_and_no_sensor(read, head, form, options):
    result = read(table(head, form), **options)
    assert (result.times.tolist(), result.names) == (TIMES, ["flow"])


@pytest.mark.parametrize(
    ("title", "winter", "summer"),
    [
        ("UTC Offset (minutes)", 60, 120),
        ("gmt_offset", 1, 2),
        ("utc_offset_seconds", 3600, 7200),
        ("Offset", "+01:00", "+02:00"),
        ("GMT Offset", "01:00:00", "02:00:00"),
        ("TZ", "+0100", "+0200"),
        ("Offset to UTC", "UTC+01:00", "UTC+02:00"),
        ("Time zone", "CET", "CEST"),
        ("timezone", "Europe/Berlin", "Europe/Berlin"),
    ],
)
def test_each_row_has_its_own_offset(read, title, winter, summer):
    text = table(f"Local time,{title}", "%F %T,<%Z>", "Europe/Berlin")
    result = read(text.replace("<CET>", str(winter)).replace("<CEST>", str(summer)))
    assert (result.times.tolist(), result.names) == (TIMES, ["flow"])


def test_a_row_of_totals_does_not_hide_the_parts(read):
    result = read(table("Year,Month,Day,Hour,Minute", "%Y,%m,%d,%H,%M") + "Total,150,1400,570,750,170.5\n")
    assert (result.times.tolist(), result.names) == (TIMES, ["flow"])


def test_an_offset_is_not_taken_off_twice(read):
    for head, form in ("Time (UTC),UTC offset", "%F %T,60"), ("time,UTC offset", "%FT%TZ,60"):
        result = read(table(head, form))
        assert (result.times.tolist(), result.names) == (TIMES, ["flow"])


def test_sensors_with_the_short_names_of_parts_stay_sensors(read):
    result = read(table("time,min,HR,Offset,Hours", "%F %T,%H,%H,%H,%j"))
    assert (result.times.tolist(), result.names) == (TIMES, ["min", "HR", "Offset", "Hours", "flow"])


def test_a_column_of_numbered_tags_is_no_german_day(read):
    assert read("time,tag,value\n2026-03-13 09:00,1,5.5\n2026-03-13 09:00,2,6.5\n").names == ["1", "2"]


def test_a_model_that_has_the_hour_as_a_sensor_still_gets_it(read):
    result = read(table("time,hour", "%F %T,%H"), sensors=[Sensor("hour"), Sensor("flow")])
    assert result.column("hour") == [moment.hour for moment in MOMENTS]


def test_a_model_that_has_all_the_parts_as_sensors_still_gets_them(read):
    titles = ["Year", "Month", "Day", "Hour", "flow"]
    result = read(table("Year,Month,Day,Hour", "%Y,%m,%d,%H"), sensors=[Sensor(title) for title in titles])
    assert (result.history.absent, result.history.timed) == ((), False)


def test_hours_and_minutes_with_no_date_run_on_past_midnight(read):
    assert read(table("Hour,Minute", "%H,%M")).times.tolist() == [t - TIMES[0] + 72_000 for t in TIMES]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (table("time", "%F %T"), {"time_format": "%d.%m.%Y"}, "does not fit the format"),
        (table("time", "%F %T"), {"time_format": "%Q"}, "does not fit the format"),
        (table("time", "%F %T").replace("28 02", "28 x2"), {"time_format": "%F %T"}, "28 x2.*is no time"),
        (table("Year,Month,Day,Hour", "%Y,2,%d,%H"), {}, "is no time"),
        (table("time,x", "%F %T,%j"), {"time": ["time", "x"]}, "--time-format"),
        (table("when", "%d%b%Y:%T"), {}, "'when' has .* --time-format"),
        (table("time,Time zone", "%F %T,here"), {}, "'here', which is no offset"),
    ],
    ids=range(7),
)
def test_refusals(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)
