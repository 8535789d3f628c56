"""Columns that kpcamon wrote beside the readings, in a case's file or with `replay --expected`."""

import re

from kpcamon.history import names
from kpcamon.history.cells.table import CellTable, Column
from kpcamon_agent.formats.case_table import EXPECTED, OWN_COLUMNS

NOTE = "Expected values and scores were skipped, since they are no readings"
_SCORE = re.compile(
    rf"(case:)?({'|'.join(OWN_COLUMNS)})|(t2|spe|drift)(_limit)?|prediction(_low|_high)?"
    "|state|top_sensor|mode|drift_rate|time_to_limit|sensors_lost|warning|notice"
)


def without_scores(table: CellTable, columns: list[Column]) -> list[Column]:
    """A sensor may have the name of a score. It then has an expected value too."""
    keys = [names.key(column.name) for column in table.columns]
    expected = {key.removeprefix(EXPECTED) for key in keys if key.startswith(EXPECTED)}
    if not expected:
        return columns
    table.notes.append(NOTE)
    sensors = expected | {name.partition(" is ")[0] for name in expected}

    def is_ours(key: str) -> bool:
        return key.startswith(EXPECTED) or (key not in sensors and bool(_SCORE.fullmatch(key)))

    return [column for column in columns if not is_ours(names.key(column.name))]
