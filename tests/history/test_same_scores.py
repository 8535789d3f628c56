"""One history, exported in four ways, trains the same monitor and gets the same scores."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import kpcamon


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    rng = np.random.default_rng(0)
    load = rng.uniform(1, 2, 600)
    sensors = {"Flow": 900 * load, "Oil °C": 40 + 9 * load**2, "Power": 7 * load**3}
    wide = pl.DataFrame({name: (x * rng.normal(1, 0.01, 600)).round(2) for name, x in sensors.items()})
    times = [datetime(2026, 3, 14) + timedelta(minutes=row) for row in range(600)]
    wide = wide.insert_column(0, pl.Series("time", times))
    long = wide.unpivot(index="time", variable_name="tag")
    european = wide.reverse().write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")
    influx = "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,string,string\n"
    influx += ",result,table,_start,_time,_value,_field,_measurement\n"
    influx += "".join(
        f",,0,2026-03-01T00:00:00Z,{t.isoformat()}Z,{v},{tag},pump\n" for t, tag, v in long.rows()
    )
    files = {
        "wide": wide.write_csv().encode(),
        "long": long.write_csv().encode(),
        "european": f"Pumpe 7;;;\n{european}".replace("\n", "\r\n").encode("cp1252"),
        "influx": influx.encode(),
    }
    folder = tmp_path_factory.mktemp("exports")
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("name", ["long", "european", "influx"])
def test_same_scores(exports, name):
    expected, scores = (
        kpcamon.replay(kpcamon.train(path), path) for path in (exports / "wide", exports / name)
    )
    assert (expected["state"] == "scoring").sum() > 500
    assert scores.equals(expected)
