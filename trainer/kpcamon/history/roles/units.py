"""Units that a file gives beside its readings. They label a report, and convert nothing."""

from kpcamon.history import names
from kpcamon.history.roles.series import Series
from kpcamon_agent.core.units import is_unit


def stated_units(series: Series) -> dict[str, str]:
    """By each sensor's key: from a long table's column of units, or a row of them in the header."""
    keys = {*map(names.key, series.columns)}
    for column in series.others:
        if names.key(column.name) in ("unit", "units", "uom", "engunits"):
            texts = column.spelled(series.select(0, 1))[0]
            return dict.fromkeys(keys, texts[0]) if texts else {}
    above = series.table.above
    titles = next((row for row in above if keys.intersection(map(names.key, row))), ())
    rows = [[cell.strip("[]()") for cell in row] for row in above if row is not titles]
    # Once half of a row is known units, the rest of it is units too.
    cells = next((row for row in rows if 2 * sum(map(is_unit, row)) >= sum(map(bool, row[1:])) > 0), ())
    found = zip(map(names.key, titles), cells, strict=False)
    return {key: cell for key, cell in found if key in keys and cell != "-"}
