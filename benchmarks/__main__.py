"""Every speed benchmark, as one table: `python -m benchmarks [--quick]`."""

from collections.abc import Iterator

from benchmarks import agent, commands, decoders, kpca, link, plant, reading, report, site, soak, teaching
from benchmarks.table import Row, main


def rows(quick: bool) -> Iterator[Row]:
    for module in plant, agent, link, kpca, commands, site, soak, reading, decoders, report, teaching:
        yield from module.rows(quick)


main(rows)
