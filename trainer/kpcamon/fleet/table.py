"""How a fleet's run ends: a table with a row for each asset, and the exit status."""

from collections import Counter

from kpcamon.fleet.store import ModelFolder
from kpcamon.fleet.training import AssetResult
from kpcamon.text.tables import aligned
from kpcamon.text.wording import count, duration, listed
from kpcamon.training.summary import Summary
from kpcamon.training.trained import load

_HEADER = "Asset", "Result", "Model", "Sensors", "History", "Alarms a month", "To look at"


def closing_lines(results: dict[str, AssetResult], store: ModelFolder) -> list[str]:
    rows = [_row(name, result, store) for name, result in results.items()]
    counts = Counter(each.result for each in results.values())
    totals = ", ".join(f"{number:,} {result}" for result, number in counts.items())
    lines = [*aligned([_HEADER, *rows]), "", f"{totals}; models are in {store.folder}"]
    if counts["trained"] or counts["unchanged"]:
        lines.append(
            "The alarms are those of a forward test. `kpcamon inspect MODEL` says more of each model."
        )
    if held := [name for name, each in results.items() if each.result == "held"]:
        lines.append(
            f"The models that were held back are in {store.held(held[0]).parent}, for `kpcamon compare`. "
            "`exclude` the fault from the history or, if it was none, run again with --accept NAME."
        )
    if orphans := store.orphans(list(results)):
        lines.append(f"Also there, and of no asset in the manifest: {listed(orphans)}")
    return lines


def exit_status(results: dict[str, AssetResult]) -> int:
    kinds = {each.result for each in results.values()}
    if "interrupted" in kinds:
        return 130
    return 1 if kinds & {"failed", "held"} else 0


def _row(name: str, outcome: AssetResult, store: ModelFolder) -> tuple[str, ...]:
    words = " ".join(outcome.words.splitlines())
    if outcome.result not in ("trained", "unchanged"):
        kept = "earlier one kept" if store.model(name).is_file() else "none"
        return name, outcome.result, kept, "", "", "", words
    model = load(store.model(name))
    summary = model.summary
    steps = summary.steps if summary.own_steps is None else summary.own_steps
    history = duration(steps * model.core.grid.period)
    alarms = "not tested" if summary.alarms_a_month is None else f"{summary.alarms_a_month:,.1f}"
    remarks = " ".join([words, *_remarks(summary)]).strip()
    return name, outcome.result, model.id, str(len(model.sensors)), history, alarms, remarks


def _remarks(summary: Summary) -> list[str]:
    """The gist of what `kpcamon inspect` says at length."""
    remarks = []
    for note in summary.notes:
        first_sentence = note.partition(". ")[0].removesuffix(".")
        remarks.append(f"{first_sentence}.")
    if dropped := [each.name for each in summary.quality.dropped]:
        remarks.append(f"Dropped {listed(dropped, 3)}.")
    if summary.set_aside:
        remarks.append(f"Set aside {count(len(summary.set_aside), 'abnormal period')}.")
    if slow := [each.column for each in summary.sensitivities if each.slow]:
        remarks.append(f"Wide limits for {listed(slow, 3)}.")
    return remarks
