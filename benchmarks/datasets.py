"""The public data sets, found under KPCAMON_DATA. docs/detection.md credits them and says where they are."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

FOLDER = Path(os.environ.get("KPCAMON_DATA", Path(__file__).parents[2] / "shared" / "data"))
TEP_SENSORS = [f"XMEAS_{i}" for i in range(1, 42)] + [f"XMV_{i}" for i in range(1, 12)]
# Faults 3, 9 and 15 leave almost no trace in the sensors, and the literature sets them apart.
TEP_FAULTS = [fault for fault in range(1, 22) if fault not in (3, 9, 15)]


def tep(name: str) -> pl.DataFrame:
    """A Tennessee Eastman file, such as "d00" or "d01_te", with a time for each row."""
    values = np.loadtxt(FOLDER / "tep" / f"{name}.dat")
    frame = pl.DataFrame(values.T if name == "d00" else values, schema=TEP_SENSORS, orient="row")
    start = datetime(2026, 1, 1, tzinfo=UTC)
    times = [start + timedelta(minutes=3 * row) for row in range(len(frame))]
    return frame.insert_column(0, pl.Series("time", times))
