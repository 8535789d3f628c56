"""What plant tools write. Each export holds the same three sensors, and must read as they are."""

import re
import shlex
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.errors import InputError

TAGS = ["flow", "pressure", "temp"]
MOMENTS = [datetime(2026, 3, 13, 9) + timedelta(minutes=10 * i) for i in range(40)]
TIMES = [moment.replace(tzinfo=UTC).timestamp() for moment in MOMENTS]
VALUES = (np.random.default_rng(0).normal(1, 0.05, (40, 3)) * [42, 3, 55]).round(2)
SPOILED = range(10, 16)  # rows in which flow is a placeholder, where an export marks that


def wide(head, row="{t},{a},{b},{c}", hours=0, good=None, bad=None):
    lines = [head]
    for i, (t, (a, b, c)) in enumerate(zip(MOMENTS, VALUES, strict=True)):
        a, q = (0, bad) if bad is not None and i in SPOILED else (a, good)
        t += timedelta(hours=hours)
        lines.append(row.format(i=i, t=t, e=TIMES[i], a=a, b=b, c=c, q=q, g=good))
    return "\n".join(lines) + "\n"


def long(head, row, good=None, bad=None, tags=range(3)):
    lines = [head]
    for i, j in ((i, j) for i in range(40) for j in tags):
        v, q = (0, bad) if bad is not None and i in SPOILED and not j else (VALUES[i, j], good)
        lines.append(row.format(n=3 * i + j, j=j, tag=TAGS[j], t=MOMENTS[i], v=v, q=q))
    return "\n".join(lines) + "\n"


def assert_right(result, names=TAGS, spoiled=False):
    expected = VALUES.copy()
    expected[SPOILED if spoiled else [], 0] = BAD
    assert (result.names, result.times.tolist(), len(result.history.runs)) == (names, TIMES, 1)
    assert_array_equal(result.values, expected)


PAIRS = "{t},{a},{t},{b},{t},{c}"
HEADERS = {
    "a quality that never changes": wide("time,flow,pressure,temp,Quality", "{t},{a},{b},{c},3"),
    "tags over pairs": wide("flow,,pressure,,temp,\n" + "Timestamp,Value," * 3, PAIRS),
    "tags over the values of pairs": wide(",flow,,pressure,,temp\n" + "Time,Value," * 3, PAIRS),
    "tags over pairs, and nothing else": wide("flow,,pressure,,temp", PAIRS),
    "pairs with gaps": wide("flow,,,pressure,,,temp,\n" + "Time,Value,," * 3, "{t},{a},,{t},{b},,{t},{c}"),
    "pairs with epochs": wide("flow,,pressure,,temp,\n" + "Time,Value," * 3, PAIRS.replace("t}", "e}")),
    "pairs of named times": wide("flow Time,flow,pressure Time,pressure,temp Time,temp", PAIRS),
    "date, time and value": wide(
        "flow,,,pressure,,,temp,,\n" + "Date,Time,Value," * 3, PAIRS.replace("{t}", "{t:%Y-%m-%d,%H:%M}")
    ),
    "counts under the tags": wide("flow,,pressure,,temp,\n" + "Number of Values:,40," * 3, PAIRS),
    "channel numbers under the names": wide("time,flow,pressure,temp\n,101,102,103"),
    "channel numbers over the names": wide("Channel,101,102,103\nName,flow,pressure,temp\nTime,l/s,bar,°C"),
    "tags over a row of Value": wide(",flow,pressure,temp\nTimestamp,Value,Value,Value"),
    "a hash for the row number": wide(
        '"Plot Title: A"\n"#","Date Time",flow,pressure,temp', "{i},{t},{a},{b},{c}"
    ),
    "a logger's four rows": wide(
        '"TOA5","Pump","CR1000","1234","Std.32","CPU:a.CR1","5678","Ten"\nTIMESTAMP,RECORD,flow,pressure,temp\n'
        "TS,RN,l/s,bar,Deg C\n,,Avg,Avg,Smp",
        '"{t}",{i},{a},{b},{c}',
    ),
    "details shaped like data": wide(
        "Channels,3,,\nSamples,40,40,40\nDate,2026/03/13,2026/03/13,2026/03/13\nX0,0.0,0.0,0.0\n"
        "X_Value,flow,pressure,temp,Comment",
        "{e},{a},{b},{c}",
    ),
    "dated details, and a row number first": wide(
        "Model,GL\nStart time,2026-03-13,09:00:00\nEnd time,2026-03-13,15:30:00\n"
        "Trigger time,2026-03-13,09:00:00\n"
        "CH,Input,Span\nCH1,DC,100.0\nData\nNumber,Date&Time,ms,flow,pressure,temp\nNO.,Time,ms,V,V,degC",
        "{i},{t},0,+{a},+{b},+{c}",
    ),
    "a blank after the sign": wide("time,flow,pressure,temp", "{t},+ {a},+  {b},+ {c}"),
    "a span above the header": wide("2026-03-13 09:00,to,2026-03-13 15:30\ntime,flow,pressure,temp"),
    "statistics above the data": wide("time,flow,pressure,temp\nMin,1,2,3\nMax,4,5,6\nMean,2,3,4"),
    "a list of tags above": long(
        ";Tagname,Index,Type\nflow,0,2\npressure,1,2\ntemp,2,2\n;Date,Time,Millitm,TagIndex,Value,Status",
        "{t:%m/%d/%Y,%H:%M:%S},0,{j},{v}, ",
    ),
    "tables with other columns": long("#group,false,true\n,_time,_value,_field", ",{t},{v},{tag}", tags=[0])
    + long("\n#group,false,true,true,true\n,host,_time,_field,_value", ",gw,{t},{tag},{v}", tags=[1, 2]),
    "wide tables with other columns": wide("time,flow", "{t},{a}")
    + wide("time,pressure,temp", "{t},{b},{c}"),
    "names in no known language": long("Lp,Punkt,Czas,Odczyt,Opis", "{n},{tag},{t},{v},pompa"),
    "a time in days beside one in text": long(
        "VarName,TimeString,VarValue,Time_ms", "{tag},{t},{v},46094{n:06}"
    ),
    "a time column that holds none": wide("Timestamp,Time,flow,pressure,temp", "?,{e},{a},{b},{c}"),
    "offset in the title": wide('"Date Time, GMT-05:00",flow,pressure,temp', hours=-5),
    "offset in brackets": wide("Time (UTC+5:30),flow,pressure,temp", hours=5.5),
    "zone in the title": wide("Date/Time (America/New_York),flow,pressure,temp", hours=-4),
    "abbreviation in the title": wide("Zeit (MEZ),flow,pressure,temp", hours=1),
    "a zone of Windows": wide("Time (Eastern Standard Time),flow,pressure,temp", hours=-4),
    "zone above the header": wide("Time zone:,Asia/Tokyo\n\ntime,flow,pressure,temp", hours=9),
    "zone among the units": wide("time,flow,pressure,temp\nUTC+02:00,l/s,bar,°C", hours=2),
}


@pytest.mark.parametrize("name", HEADERS)
def test_export(read, name):
    assert_right(read(HEADERS[name]))


def test_words_that_cycle_are_tags_even_at_times_of_their_own(read):
    def staggered(head, more=""):
        rows = (
            f"{1.8e9 + i},{TAGS[i % 3]},{value}{more.format(value)}\n" for i, value in enumerate(VALUES.flat)
        )
        return head + "\n" + "".join(rows)

    assert read(staggered("time,Description,Data")).names == TAGS
    with pytest.raises(InputError, match="--tag 'Id' --value 'Data' if it names sensors"):
        read(re.sub("flow|pressure|temp", lambda tag: str(TAGS.index(tag[0])), staggered("time,Id,Data")))
    with pytest.raises(InputError, match="--tag 'Description' --value 'Data' if it names sensors"):
        read(staggered("time,Description,Data,Raw", ",{}1"))


@pytest.mark.parametrize("mark", ".,")
def test_a_time_column_that_is_empty_leaves_the_stated_interval(read, mark):
    head = (
        "Measurement\t\nX_Columns\tNo\nDate\t2026/03/13\nTime\t09:00:00.25\n***End***\t\n\t\nChannels\t3\n"
        "Samples\t40\t40\t40\nDate\t2026/03/13\t2026/03/13\t2026/03/13\nX0\t0.0E+0\t0.0E+0\t0.0E+0\n"
        "Delta_X\t600.000000\t600.000000\t600.000000\n***End***\nX_Value\tflow\tpressure\ttemp\tComment"
    )
    result = read(wide(head, "\t{a}\t{b}\t{c}").replace(".", mark))
    assert (result.names, result.times.tolist()) == (TAGS, [600 * i for i in range(40)])
    assert_array_equal(result.values, VALUES)


def test_names_are_joined_from_the_rows_that_tell_them_apart(read):
    head = ",P1,,P2\n,WR 40,WR 40,WR 40\n,power,energy,power\n,kW,kWh,kW"
    assert_right(read(wide(head.replace("P1,,", "P1,P1,"))), ["P1 power", "P1 energy", "P2 power"])
    assert_right(read(wide(",P1,,P2\ntime,power,energy,power")), ["P1 power", "P1 energy", "P2 power"])


@pytest.mark.parametrize(
    ("form", "am", "pm"),
    [
        ("%Y/%m/%d {} %I:%M:%S", "上午", "下午"),
        ("%Y年%m月%d日 {}%I:%M", "午前", "午後"),
        ("%Y. %m. %d. {} %I:%M:%S", "오전", "오후"),
        ("%d/%m/%Y %I:%M:%S {}", "π.μ.", "μ.μ."),
        ("%d/%m/%Y %I:%M:%S {}", "πμ", "μμ"),
        ("%d/%m/%Y %I:%M:%S {}", "a. m.", "p. m."),
        ("%d/%m/%Y %I:%M:%S {}", "SA", "CH"),
        ("%d.%m.%Y %I:%M {}", "ÖÖ", "ÖS"),
        ("%d/%m/%Y %I:%M {}", "ص", "م"),
    ],
)
@pytest.mark.parametrize("zone", ["UTC", "Europe/London"])
def test_am_and_pm_in_other_languages(read, form, am, pm, zone):
    times = [moment.strftime(form).format(pm if moment.hour > 11 else am) for moment in MOMENTS]
    text = "time;x\n" + "".join(f"{time};1\n" for time in times)
    assert read(text, timezone=zone).times.tolist() == TIMES


def test_an_unknown_word_after_a_time_is_no_zone(read):
    with pytest.raises(InputError, match="could be AM or PM"):
        read("time,x\n2026-03-13 11:00 qq,1\n2026-03-13 01:00 qz,2\n", timezone="Europe/Berlin")
    assert read("time,x\n2026-03-13 14:30 IST,1\n", timezone="+05:30").times[0] == TIMES[0]


def test_a_zone_in_the_title_wins_and_milliseconds_count(read):
    assert_right(read(HEADERS["offset in the title"], timezone="Europe/Berlin"))
    assert read("Date,Time,Millitm,x\n2026-03-13,09:00:00,250,1\n").times[0] == TIMES[0] + 0.25


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Validity", 1, 0),
        ("Quality", "0xC0", "0x18"),
        ("StatusCode", 0, 2150694912),
        ("Status", " ", "E"),
        ("Status", "{ok}", "{down}"),
        ("Status", "{unackedAlarm}", "{fault,alarm}"),
        ("Flag", "A", "M"),
        ("Questionable", "False", "True"),
        ("OPCQuality", 192, 24),
        ("质量", "好", "坏"),
        ("Qualität", "in Ordnung", "gestört"),
        ("Jakość", "dobra", "zła"),
    ],
)
def test_quality_beside_one_value(read, name, good, bad):
    assert_right(read(long(f"tag,time,value,{name}", '{tag},{t},{v},"{q}"', good, bad)), spoiled=True)
    points = [long(f"time,{name},Value (x)", '{t},"{q}",{v}', good, bad, [j]) for j in range(3)]
    assert_right(read(*points), list("abc"), spoiled=True)


@pytest.mark.parametrize(
    ("head", "good", "bad"),
    [
        ("time,flow,flow Status,pressure,pressure Status,temp,temp Status", "OK", "Fault"),
        ("time,flow,flow_Q,pressure,pressure_Q,temp,temp_Q", 192, 0),
        ("time,flow,Quality(flow),pressure,Quality(pressure),temp,Quality(temp)", 1, 0),
        ("time,flow,Sts_00,pressure,Sts_01,temp,Sts_02", " ", "U"),
        ("time,flow,Status,pressure,Status,temp,Status", "", "E"),
        ("time,flow,flow.valid,pressure,pressure.valid,temp,temp.valid", "true", "false"),
    ],
)
def test_quality_beside_each_column(read, head, good, bad):
    assert_right(read(wide(head, "{t},{a},{q},{b},{g},{c},{g}", 0, good, bad)), spoiled=True)


def test_quality_in_triples(read):
    head = "flow,,,pressure,,,temp,,\n" + "Time,Value,Quality," * 3
    assert_right(read(wide(head, "{t},{a},{q},{t},{b},{g},{t},{c},{g}", 0, "Good", "Bad")), spoiled=True)


def test_mostly_bad_readings_do_not_become_the_good_ones(read):
    rows = "".join(f"a,{i},{0 if i > 2 else i + 1.5},{4 if i > 2 else 3}\n" for i in range(9))
    assert read("tag,time,value,quality\n" + rows).column("a") == [1.5, 2.5, 3.5, *[BAD] * 6]


@pytest.mark.parametrize(
    ("name", "usual", "rare"),
    [
        ("Status", "OK", "Fault"),
        ("Pump status", 1, 0),
        ("flow status", "on", "off"),
        ("flow status", 1, 0),
        ("Status", 3, 0),
        ("Air quality", "Good", "Poor"),
        ("Q", 1.5, 0),
    ],
)
def test_the_state_of_a_machine_is_a_sensor(read, name, usual, rare):
    result = read(wide(f"time,flow,pressure,temp,{name}", "{t},{a},{b},{c},{q}", 0, usual, rare))
    assert result.names == [*TAGS, name]
    assert np.isfinite(result.values).all()


def test_files_with_other_tags_are_joined_though_they_share_one(read):
    first, second = wide("time,flow,pressure", "{t},{a},{b}"), wide("time,pressure,temp", "{t},{b},{c}")
    assert_right(read(first, second))
    with pytest.raises(InputError, match=r"'pressure' has different values.*b\.csv has that name too"):
        read(first, wide("time,pressure,temp", "{t},{a},{c}"))


@pytest.mark.parametrize(("head", "row"), [("time,Odczyt", "{t},{v}"), ("time,Id,Value", "{t},7{j},{v}")])
def test_files_of_one_point_each(read, head, row):
    assert_right(read(*(long(head, row, tags=[j]) for j in range(3))), list("abc"))


def test_points_of_one_name_in_different_folders(read, tmp_path):
    for j, tag in enumerate(TAGS):
        (tmp_path / tag).mkdir()
        (tmp_path / tag / "log.csv").write_text(long("time,value", "{t},{v}", tags=[j]))
    assert_right(read(*(tmp_path / tag / "log.csv" for tag in TAGS)), [f"{tag}.log" for tag in TAGS])


@pytest.mark.parametrize(
    "text",
    [
        long("time,value", "{t},{v}"),
        long("time,value", "{t:%Y-%m-%d} 09:{t:%H}:{t.minute:02},{v}"),
        "".join(long(f"Tag: {TAGS[j]}\ntime,value", "{t},{v}", tags=[j]) for j in range(3)),
        wide("time,a,b", "{t},{a},{b}") + wide("", "{t},{c},{a}"),
    ],
)
def test_series_with_no_names_are_never_averaged(read, text):
    with pytest.raises(InputError, match="has different values at the same time"):
        read(text)


def test_readings_faster_than_their_clock_are_averaged(read):
    values = np.random.default_rng(0).normal(size=120).cumsum()
    rows = "".join(f"2026-03-13 09:{i // 6:02},{value}\n" for i, value in enumerate(values))
    np.testing.assert_allclose(read("time,x\n" + rows).column("x"), values.reshape(-1, 6).mean(axis=1))


NUMBERED = ["0", "1", "2"]
# A file, the words after the advice that fits it, and the names that result.
ADVICE = [
    (long("time,id,value", "{t},{j},{v}"), "if it names sensors", NUMBERED),
    (long("time,Punkt,Messung,Alter", "{t},{tag},{v},7.5"), "if it names sensors", TAGS),
    (long("time,field,kind,value", "{t},x,{tag},{v}"), "if it names sensors", [f"{tag}.x" for tag in TAGS]),
    (long("time,tag,value,Status", "{t},{tag},{v},{q}", "live", "held"), "if only the rows", TAGS),
    (long("time,tag,value,Status", "{t},{tag},{v},s{n!s:.1}x"), "if every reading is good", TAGS),
    (wide("time,flow,Quality,pressure,temp", "{t},{a},{q},{b},{c}", 0, 3, 1), "if only the rows", TAGS),
    (wide("time,flow,Status,pressure,temp", "{t},{a},{q},{b},{c}", 0, "", "E"), "if only the rows", TAGS),
    (long("Tag,Time,Min,Avg", "{tag},{t},0.{n},{v}"), "if it names sensors", TAGS),
    (long("time,tag,value,server", "{t},{tag},{v},s{t.minute}x"), "if it names neither", TAGS),
]


@pytest.mark.parametrize(("text", "condition", "names"), ADVICE)
def test_advice_leads_to_the_right_result(read, text, condition, names):
    with pytest.raises(InputError) as refusal:
        read(text)
    options, words = {}, shlex.split(re.search(rf"((?:--\w+ '[^']*' )+){condition}", str(refusal.value))[1])
    for option, value in zip(words[::2], words[1::2], strict=True):
        options[option[2:]] = (
            [*options.get(option[2:], []), value] if option in ("--tag", "--ignore") else value
        )
    assert_right(read(text, **options), names, spoiled="quality" in options)


def test_advice_about_machines_and_zones(read):
    text = long("time,pump,a,b", "{t},P{j},{v},{v}")
    with pytest.raises(InputError, match="--run 'pump' if it names machines"):
        read(text)
    assert read(text, run="pump").column("a") == VALUES.T.ravel().tolist()
    text = wide("Time (CST),flow,pressure,temp", hours=8)
    with pytest.raises(InputError, match="name it with --timezone"):
        read(text)
    assert_right(read(text, timezone="Asia/Shanghai"))
