"""A site's export, a year at ten minutes with 20 tags for each machine, trained in one command."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.commands import told
from benchmarks.table import Row, command, main
from tests.support import site

SENSORS = [f"sensor_{number}" for number in range(20)]


def rows(quick: bool) -> Iterator[Row]:
    machines = 5 if quick else 50
    times = site.pump(365, 0, 1)["time"]
    wide = site.export({f"M{seed}": site.other_machine(times, seed, SENSORS) for seed in range(machines)})
    wide = wide.with_columns(pl.exclude("time").round(3))
    with tempfile.TemporaryDirectory() as name:
        csv, models = Path(name, "site.csv"), Path(name, "models")
        wide.write_csv(csv)
        size = f"{wide.width - 1:,} tags of {machines} machines, {len(wide):,} rows"
        del wide
        cost = command("fleet", csv, "--tags", site.TAGS, "-o", models, "--jobs", 2)
        yield Row(f"`fleet --tags`, {size}", f"{told(cost)} in its largest process")
        yield Row(
            "`fleet`, the same again, unchanged", told(command("fleet", models / "fleet.yaml", "-o", models))
        )


if __name__ == "__main__":
    main(rows)
