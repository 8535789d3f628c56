"""What training found out about a predictor and about fault modes, as data and as text."""

import msgspec


class Candidate(msgspec.Struct, frozen=True):
    """One regressor's held-out marks on the kernel components, and on the raw sensors."""

    regressor: str
    rmse: float
    r2: float
    raw_rmse: float
    raw_r2: float


class PredictionSummary(msgspec.Struct, frozen=True):
    target: str
    countdown: bool  # a remaining life, as opposed to a soft sensor
    rows: int
    folds: int
    whole_runs: bool  # else the folds are blocks of time
    spans: tuple[int, ...]  # of the moving averages, in steps
    components: int
    regressor: str
    candidates: list[Candidate]
    coverage: float  # of the 90% interval, held out
    interval_width: float  # its mean
    true: list[float]  # a sample of held-out pairs
    predicted: list[float]
    unit_seconds: float = 0.0  # in which a remaining life fell by 1; 0 if that is not known


class ModeResult(msgspec.Struct, frozen=True):
    name: str
    rows: int
    accuracy: float | None  # the share of its held-out rows that were named rightly
    mistaken_for: str | None  # the commonest wrong answer
    marks: list[str]  # what sets it apart from healthy, such as "oil high"


class ModeSummary(msgspec.Struct, frozen=True):
    labelled: bool  # else the modes were found by clustering
    span: int  # steps over which evidence is averaged
    modes: list[ModeResult]


def prediction_lines(summary: PredictionSummary) -> list[str]:
    kind = "a remaining life" if summary.countdown else "a soft sensor"
    memory = ", ".join(map(str, summary.spans))
    source = "the latest readings" if summary.spans == (1,) else f"averages over {memory} steps"
    folds = "groups of whole runs" if summary.whole_runs else "blocks of time"
    lines = [
        f"Predicts {summary.target} ({kind}) from {summary.components} kernel components of {source}.",
        f"Held out in {summary.folds} {folds}, {summary.rows:,} steps:",
        f"  {'':<6}{'RMSE':>10}{'R²':>8}{'raw sensors: RMSE':>21}{'R²':>8}",
    ]
    for one in summary.candidates:
        marks = f"{one.rmse:>10.4g}{one.r2:>8.3f}{one.raw_rmse:>21.4g}{one.raw_r2:>8.3f}"
        chosen = "  chosen" if one.regressor == summary.regressor else ""
        lines.append(f"  {one.regressor:<6}{marks}{chosen}")
    lines.append(
        f"The 90% interval covered {summary.coverage:.0%} of them, "
        f"and is {summary.interval_width:.4g} wide on average."
    )
    if summary.countdown:
        lines.append("The target counts down to a failure, so only the first third of each life is healthy.")
    else:
        lines.append("The target does not count down to a failure, so every step is taken as healthy.")
    if max(one.r2 for one in summary.candidates) < 0.25:
        lines.append(f"These sensors say little about {summary.target}: do not rely on the prediction.")
    if summary.countdown and not summary.whole_runs:
        lines.append(
            "The history is mostly one life, so the error on the next one is unknown: add more runs."
        )
    return lines


def mode_lines(summary: ModeSummary) -> list[str]:
    if summary.labelled:
        lines = ["Fault modes, with the share of held-out steps named rightly:"]
    else:
        lines = ["The stretches that were set aside fall into these kinds. Name them with `mode_names`:"]
    width = max(len(mode.name) for mode in summary.modes)
    for mode in summary.modes:
        accuracy = "" if mode.accuracy is None else f"{mode.accuracy:.0%}"
        notes = ", ".join(mode.marks)
        if mode.mistaken_for and mode.accuracy is not None and mode.accuracy < 0.9:
            notes += f" (else mostly read as {mode.mistaken_for})"
        lines.append(f"  {mode.name:<{width}} {mode.rows:>8,} steps {accuracy:>5}  {notes.strip()}".rstrip())
    return lines
