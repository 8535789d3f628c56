"""A site's export, read once and cut into machines."""

import pickle

import numpy as np
import polars as pl
import pytest

from kpcamon.history.export import read_export
from kpcamon.history.layout import Layout

T = 1.8e9
WIDE = pl.DataFrame(
    {
        "time": T + np.arange(5),
        "P1.flow": [1.5, 2.5, 3.5, 4.5, 5.5],
        "P2.flow": [None, None, 7.5, 8.5, None],
        "P3.flow": [None, "Bad", None, None, None],
        "air": [10.5, 11.5, 12.5, 13.5, 14.5],
    }
)
LONG = WIDE.cast(pl.String).unpivot(index="time", variable_name="tag").drop_nulls()


@pytest.mark.parametrize("frame", [WIDE, LONG], ids=["wide", "long"])
def test_a_part_has_its_own_rows_under_new_names(read, frame):
    export = read_export([frame], Layout())
    assert export.tags == WIDE.columns[1:]
    part = pickle.loads(pickle.dumps(export.part("P2", {"P2.flow": "flow"}, {"air": "ambient"})))
    result = read(part)
    assert (result.names, result.values.tolist()) == (["flow", "ambient"], [[7.5, 12.5], [8.5, 13.5]])
    assert part.span == (T + 2, T + 3)
    assert export.part("P3", {"P3.flow": "flow"}).span is None

    sisters = read(export.part("P1", {"P1.flow": "flow"}), part).history
    assert [(run.name, len(run.times)) for run in sisters.runs] == [("P1", 5), ("P2", 2)]


def test_rename_applies_only_to_files_that_have_its_tags(read):
    assert read(WIDE, rename={"p2.flow": "flow"}).column("flow") == [7.5, 8.5]
    assert read(WIDE.select("time", "air"), rename={"P2.flow": "flow"}).names == ["air"]
