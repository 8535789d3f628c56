"""--only and --ignore."""

import polars as pl
import pytest

from kpcamon_agent.errors import InputError

NAMES = ["P1.flow", "P1.temp [C]", "P10.flow", "tank", "ok?", "oks"]
WIDE = pl.DataFrame({"time": [1.8e9, 1.8e9 + 1, 1.8e9 + 2], **{name: [1.5, 2.5, 2.0] for name in NAMES}})
LONG = WIDE.unpivot(index="time", variable_name="tag")


@pytest.mark.parametrize("frame", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize(
    ("options", "used"),
    [
        ({"only": ["p1.*"]}, ["P1.flow", "P1.temp [C]"]),
        ({"only": ["P?.flow", "tank"]}, ["P1.flow", "tank"]),
        ({"only": ["*[C]"]}, ["P1.temp [C]"]),
        ({"only": ["P*"], "ignore": ["*.flow"]}, ["P1.temp [C]"]),
        ({"only": ["P1.flow", "*a*"], "ignore": ["P*"]}, ["P1.flow", "tank"]),
        ({"only": ["ok?"]}, ["ok?"]),
        ({"ignore": ["P*", "ok?"]}, ["tank", "oks"]),
        ({"ignore": ["t*", "*l*", "o*"]}, ["P1.temp [C]"]),
    ],
)
def test_patterns_choose_sensors_and_leave_the_time_alone(read, frame, options, used):
    result = read(frame, **options)
    assert result.names == used
    assert result.times[0] == 1.8e9


@pytest.mark.parametrize("option", ["only", "ignore"])
def test_a_pattern_that_matches_nothing_lists_the_nearest_names(read, option):
    with pytest.raises(InputError, match=rf"--{option} names 'P2\.\*', which matches no .* mean 'P1.flow'"):
        read(WIDE, **{option: ["P2.*"]})


def test_a_chosen_sensor_keeps_its_quality_column(read):
    text = "time,a,a Quality,b\n1,1.5,Good,3\n2,9.5,Bad,4\n3,2.5,Good,5\n"
    assert read(text, only=["a"]).column("a") == [1.5, float("inf"), 2.5]
