"""Text that trains also works live: `Sensor.encode` gives what the reader of files gave."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kpcamon_agent.core.sensors import BAD, Sensor


@pytest.mark.parametrize(
    "cells",
    [
        ["980 W", "1.02 kW", "2MW", "Bad", "0"],
        ["54.26 °C", "−3 °C", "7.5℃"],
        ["12,5", "1.234,5", "0,125", "1 234,5", "0,5-"],
        ["12,5 bar", "980,25 mbar"],
        ["1,234.5", "1,234,567", "(2.5)"],
        [f"{i} knots" for i in range(6)],
    ],
)
def test_a_cell_is_the_same_number_live(read, cells):
    result = read("time;x\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells)))
    (sensor,) = result.history.sensors
    assert np.isfinite(result.values).sum() == len(cells) - cells.count("Bad")
    assert_array_equal([sensor.encode(cell) for cell in cells], result.values)


@pytest.mark.parametrize(
    ("unit", "text"), [("°C", "70 °F"), ("W", "3 bar"), ("", "1,234"), ("W", "1,234 W"), ("", "2 running")]
)
def test_text_that_is_not_clear_is_bad(unit, text):
    assert Sensor("x", unit=unit).encode(text) == [BAD]


def test_codes_for_no_reading(read):
    cells = [-9999, "-9999.0", float(np.float32(-999.9)), -9998, 1, "offline"]
    text = "time;x\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells))
    codes = (-9999.0, -999.9, "offline")
    for sensor in Sensor("x", missing=codes), Sensor("x", states=("1", "auto"), missing=codes):
        live = np.array([sensor.encode(cell) for cell in cells])
        assert (live[:, 0] == BAD).tolist() == [True, True, True, False, False, True]
        assert_array_equal(read(text, sensors=[sensor]).values, live)
    assert Sensor("x", unit="W", missing=codes).encode("-9999 kW") == [BAD]
