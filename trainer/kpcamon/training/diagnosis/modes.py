"""Fitting Modes from labelled steps. The design, the spans and the limits come from held-out blocks."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from kpcamon.training.diagnosis.folds import FOLDS, time_blocks
from kpcamon.training.diagnosis.signatures import (
    Design,
    LabelledStretches,
    cut_stretches,
    departures,
    fit_design,
)
from kpcamon.training.diagnosis.summaries import ModeResult, ModeSummary
from kpcamon_agent.core.arrays import Floats, Ints
from kpcamon_agent.core.diagnosis.modes import MEMORY, MOST_EVIDENCE, NORMAL_MODE, Modes, Signatures, settled
from kpcamon_agent.core.scores import UNKNOWN_MODE
from kpcamon_agent.errors import InputError

FEWEST_ROWS = 5
MOST_MODES = 100
# Outside an alarm, a fault is named on no less evidence than this, summed over the span.
LOG_ODDS = 10.0
SPANS = (1, 2, 5, 10, 20)
# What a choice must add to the share of steps named rightly. A longer span answers later, and a design that
# goes by size misnames a fault that has grown.
SPAN_COST = 0.002
SIZE_COST = 0.02
QUANTILE = 0.9
# With this many rows or fewer, a fault's direction is uncertain by some 25°.
FEW_ROWS = 20


class Trial(NamedTuple):
    """For each step, by signatures that had not seen its block."""

    design: Design
    evidence: Floats  # (n, K)
    misfit: Floats  # (n, K)


def fit_modes(
    runs: list[Floats],
    labels: Sequence[Sequence[str] | np.ndarray],
    *,
    columns: Sequence[str] = (),
) -> tuple[Modes, ModeSummary]:
    """Learn a signature for each label of the steps in the runs (n, C), whose `columns` are so named.

    An empty label or `normal` is healthy, and steps labelled `unknown` are left out. Letter case makes no
    difference.
    """
    spellings, index = np.unique(
        np.concatenate([np.asarray(run, dtype=str) for run in labels]), return_inverse=True
    )
    sizes: Counter[str] = Counter()
    shown = {NORMAL_MODE: NORMAL_MODE}
    keys = [spelling.strip().casefold() or NORMAL_MODE for spelling in spellings.tolist()]
    for key, spelling, size in zip(keys, spellings.tolist(), np.bincount(index).tolist(), strict=True):
        sizes[key] += size
        shown.setdefault(key, spelling.strip())
    faults = [key for key in sizes if key not in (NORMAL_MODE, UNKNOWN_MODE)]
    learned = [NORMAL_MODE, *(key for key in faults if sizes[key] >= FEWEST_ROWS)]
    _check(sizes[NORMAL_MODE], faults, len(learned) - 1)
    numbers = {key: number for number, key in enumerate(learned)}
    mode = np.array([numbers.get(key, -1) for key in keys])[index]
    modes, summary = learn(runs, mode, [shown[key] for key in learned], columns, labelled=True)
    rare = [key for key in faults if key not in numbers]
    summary.modes.extend(ModeResult(shown[key], sizes[key], None, None, ["too few to learn"]) for key in rare)
    return modes, summary


def _check(healthy: int, faults: list[str], learned: int) -> None:
    if healthy < FEWEST_ROWS:
        raise InputError(
            f"{healthy} steps are healthy: label at least {FEWEST_ROWS} `normal`, or leave them empty"
        )
    if len(faults) > MOST_MODES:
        raise InputError(
            f"there are {len(faults):,} labels, over the limit of {MOST_MODES}: name kinds of fault"
        )
    if not learned:
        raise InputError(
            f"no fault is labelled on {FEWEST_ROWS} steps or more: label more, or train without labels"
        )


def learn(
    runs: list[Floats], mode: Ints, names: list[str], columns: Sequence[str], *, labelled: bool
) -> tuple[Modes, ModeSummary]:
    """`mode` indexes `names` for the steps of all the runs: 0 is healthy, and -1 is left out."""
    stretches = cut_stretches(runs, mode)
    trial, span = _best_trial(stretches, search=labelled)
    healthy = stretches.mode == 0
    symptoms, signatures, *_ = fit_design(stretches, np.ones(len(healthy), dtype=bool), trial.design)
    lead = (trial.evidence.max(axis=1) - trial.evidence[:, 0]) * settled(stretches.count, span)
    # Modes that nobody has labelled are no more than kinds of alarm, so they wait for one.
    margin = max(LOG_ODDS / span, float(np.quantile(lead[healthy], 0.995))) if labelled else MOST_EVIDENCE + 1
    limits = _misfit_limits(stretches, trial, signatures)
    modes = Modes((*names, UNKNOWN_MODE), symptoms, signatures, span, trial.design.span, limits, margin)

    said = _verdicts(modes, stretches, trial)
    marks = [[], *_marks(stretches, columns)]
    results = []
    for number, name in enumerate(names):
        own = said[stretches.mode == number]
        wrong = own[own != number]
        mistaken = modes.names[np.bincount(wrong).argmax()] if labelled and len(wrong) else None
        accuracy = 1 - len(wrong) / len(own) if labelled else None
        results.append(ModeResult(name, int((mode == number).sum()), accuracy, mistaken, marks[number]))
    return modes, ModeSummary(labelled, span, results if labelled else results[1:])


def _verdicts(modes: Modes, stretches: LabelledStretches, trial: Trial) -> Ints:
    """What the gateway would have said of the held-out steps, had every fault raised an alarm."""
    inputs = trial.evidence, trial.misfit, stretches.count, stretches.mode >= 0, stretches.mode > 0
    pieces = zip(
        *(np.split(one[:, None], np.flatnonzero(stretches.first)[1:]) for one in inputs), strict=True
    )
    return np.concatenate([modes.decide(np.zeros((1, MEMORY)), *piece)[:, 0] for piece in pieces])


def _marks(stretches: LabelledStretches, columns: Sequence[str], most: int = 3) -> list[list[str]]:
    """In words, what each fault does to the columns that it moves most."""
    names = [columns[column] if columns else f"column {column + 1}" for column in stretches.columns]
    marks = []
    for shift, lively in zip(*departures(stretches.readings, stretches.mode, stretches.first), strict=True):
        size = np.maximum(np.abs(shift), 2 * np.abs(lively))
        moved = np.where(shift > 0, "high", "low"), np.where(lively > 0, "unsteady", "still")
        words = np.where(np.abs(shift) == size, *moved)
        marks.append([f"{names[at]} {words[at]}" for at in np.argsort(-size)[:most] if size[at] >= 0.5])
    return marks


def _best_trial(stretches: LabelledStretches, search: bool) -> tuple[Trial, int]:
    """The best design, with its evidence averaged over the span that is returned beside it."""
    sizes = np.bincount(stretches.mode)
    # An average must be short beside a held-out block, or it would be made of training rows.
    symptom_span = int(np.clip(min(stretches.length / 4, np.median(sizes[1:]) / (3 * FOLDS)), 1, SPANS[-1]))
    spans = [span for span in SPANS if span <= max(1, stretches.length / 3)]
    # Labels that change every few rows mark separate samples, whose order means nothing.
    followed = np.bincount(stretches.mode[~stretches.first], minlength=stretches.modes)
    ordered = search and stretches.length >= 10 and followed.min() >= 10
    best, most = None, -np.inf
    for sized in (False, True) if search else (False,):
        for dynamic in (False, True) if ordered else (False,):
            trial = _hold_out(stretches, Design(dynamic, sized, symptom_span), FOLDS)
            for rank, span in enumerate(spans):
                evidence = stretches.averaged(trial.evidence, span)
                right = np.bincount(stretches.mode, evidence.argmax(axis=1) == stretches.mode) / sizes
                worth = right.mean() - SPAN_COST * rank - SIZE_COST * sized
                if worth > most:
                    best, most = (trial._replace(evidence=evidence), span), worth
    assert best
    return best


def _hold_out(stretches: LabelledStretches, design: Design, folds: int) -> Trial:
    size = len(stretches.mode)
    train, test = np.zeros((2, folds, size), dtype=bool)
    for number in range(stretches.modes):
        own = stretches.mode == number
        train[:, own], test[:, own] = np.swapaxes(time_blocks(int(own.sum()), folds), 0, 1)
    evidence, misfit = np.empty((2, size, stretches.modes))
    for seen, unseen in zip(train, test, strict=True):
        _, signatures, symptoms, averages = fit_design(stretches, seen, design)
        evidence[unseen] = signatures.evidence(symptoms[unseen])
        misfit[unseen] = signatures.misfit(averages[unseen])
    return Trial(design, evidence, misfit)


def _misfit_limits(stretches: LabelledStretches, trial: Trial, signatures: Signatures) -> Floats:
    """For each mode (K, 2), the limit to be named and the limit to keep the name.

    The first is a quantile that the blocks can support, carried on to 0.1% as a chi-square would be. A short
    record shows one phase of a fault, so its direction is uncertain too.

    A fault develops if one half of its record misfits the other by more than the lack of rows explains. It
    will go on doing so, and the second limit allows it that growth once more.
    """

    def quantiles(misfit: Floats) -> Floats:
        own = misfit[np.arange(len(misfit)), stretches.mode] * settled(stretches.count, trial.design.span)
        return np.array(
            [np.quantile(own[stretches.mode == mode], QUANTILE) for mode in range(stretches.modes)]
        )

    blocks = quantiles(trial.misfit).clip(1e-6)
    halves = quantiles(_hold_out(stretches, trial.design, 2).misfit)
    growth = (halves / blocks / (2 * (1 - 1 / FOLDS))).clip(1)
    freedom = len(stretches.columns) * (2 if trial.design.dynamic else 1)
    named = blocks * chdtri(freedom, 0.001) / chdtri(freedom, 1 - QUANTILE)
    shifts = np.square(signatures.means - signatures.means[0]).sum(axis=1)
    named += shifts / (4 + (np.bincount(stretches.mode) / FEW_ROWS) ** 2)
    return np.column_stack([named, np.maximum(named, halves) * growth])
