"""Fitting Modes from labelled steps. Spans and limits come from held-out blocks of each mode."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from kpcamon.diagnosis.episodes import Episodes, cut_episodes, departures
from kpcamon.diagnosis.folds import FOLDS, time_blocks
from kpcamon.diagnosis.signatures import fit_signatures, fit_symptoms
from kpcamon.diagnosis.summaries import ModeResult, ModeSummary
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.modes import MEMORY, MOST_EVIDENCE, NORMAL_MODE, Modes, Signatures, Symptoms, settled
from kpcamon_agent.core.scores import UNKNOWN_MODE
from kpcamon_agent.errors import InputError

FEWEST_ROWS = 5
MOST_MODES = 100
SPANS = (1, 2, 5, 10, 20)
LONGEST_SYMPTOM_SPAN = 20
# A longer span answers later, so it must name this share more of the steps rightly.
WORTH = 0.002
QUANTILE = 0.9
# Outside an alarm, a fault is named on no less evidence than this, summed over the span.
LOG_ODDS = 10.0


def fit_modes(
    runs: list[Floats],
    labels: Sequence[Sequence[str] | np.ndarray],
    *,
    columns: Sequence[str] = (),
    seed: int = 0,
) -> tuple[Modes, ModeSummary]:
    """Learn a signature for each label of the steps in the runs (n, C), whose `columns` are so named.

    An empty label or `normal` is healthy, and steps labelled `unknown` are left out. Letter case makes no
    difference. The result does not depend on `seed`, since nothing here is left to chance.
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


class HeldOut(NamedTuple):
    """For each step, by signatures that had not seen its block."""

    dynamic: bool
    evidence: dict[int, Floats]  # (n, K), averaged over each span
    misfit: Floats  # (n, K)


def learn(
    runs: list[Floats], mode: Ints, names: list[str], columns: Sequence[str], *, labelled: bool
) -> tuple[Modes, ModeSummary]:
    """`mode` indexes `names` for the steps of all the runs: 0 is healthy, and -1 is left out."""
    episodes = cut_episodes(runs, mode)
    symptom_span = int(np.clip(episodes.length / 4, 1, LONGEST_SYMPTOM_SPAN))
    spans = [span for span in SPANS if span <= max(1, episodes.length / 3)]
    # Labels that change every few rows mark separate samples, whose order means nothing.
    followed = np.bincount(episodes.mode[~episodes.first], minlength=episodes.modes)
    ordered = labelled and episodes.length >= 10 and followed.min() >= 10
    trials = [_hold_out(episodes, dynamic, spans, symptom_span) for dynamic in (False, True)[: 1 + ordered]]
    choices = [(trial, span) for span in spans for trial in trials]
    rates = [
        _mean_by_mode(trial.evidence[span].argmax(axis=1) == episodes.mode, episodes).mean()
        for trial, span in choices
    ]
    held_out, span = next(
        choice for choice, rate in zip(choices, rates, strict=True) if rate >= max(rates) - WORTH
    )

    evidence, healthy = held_out.evidence[span], episodes.mode == 0
    symptoms, signatures, *_ = _fit(
        episodes, np.ones(len(healthy), dtype=bool), held_out.dynamic, symptom_span
    )
    lead = (evidence.max(axis=1) - evidence[:, 0]) * settled(episodes.count, span)
    # Modes that nobody has labelled are no more than kinds of alarm, so they wait for one.
    margin = max(LOG_ODDS / span, float(np.quantile(lead[healthy], 0.995))) if labelled else MOST_EVIDENCE + 1
    limits = _limits(episodes, held_out, symptom_span)
    modes = Modes((*names, UNKNOWN_MODE), symptoms, signatures, span, symptom_span, limits, margin)

    said = _verdicts(modes, episodes, evidence, held_out.misfit)
    marks = [[], *_marks(episodes, columns)]
    results = []
    for number, name in enumerate(names):
        own = said[episodes.mode == number]
        wrong = own[own != number]
        mistaken = modes.names[np.bincount(wrong).argmax()] if labelled and len(wrong) else None
        accuracy = 1 - len(wrong) / len(own) if labelled else None
        results.append(ModeResult(name, int((mode == number).sum()), accuracy, mistaken, marks[number]))
    return modes, ModeSummary(labelled, span, results if labelled else results[1:])


def _verdicts(modes: Modes, episodes: Episodes, evidence: Floats, misfit: Floats) -> Ints:
    """What the gateway would have said of the held-out steps, had every fault raised an alarm."""
    inputs = evidence, misfit, episodes.count, episodes.mode >= 0, episodes.mode > 0
    pieces = zip(*(np.split(one[:, None], np.flatnonzero(episodes.first)[1:]) for one in inputs), strict=True)
    return np.concatenate([modes.decide(np.zeros((1, MEMORY)), *piece)[:, 0] for piece in pieces])


def _fit(
    episodes: Episodes, rows: Bools, dynamic: bool, span: int
) -> tuple[Symptoms, Signatures, Floats, Floats]:
    symptoms = fit_symptoms(episodes, rows, dynamic)
    shown = symptoms.of(episodes.readings, episodes.previous, episodes.first[:, None])
    averages = episodes.averaged(shown, span)
    return symptoms, fit_signatures(episodes, rows, shown, averages, span), shown, averages


def _hold_out(
    episodes: Episodes, dynamic: bool, spans: list[int], symptom_span: int, folds: int = FOLDS
) -> HeldOut:
    size = len(episodes.mode)
    train, test = np.zeros((2, folds, size), dtype=bool)
    for number in range(episodes.modes):
        own = episodes.mode == number
        train[:, own], test[:, own] = np.swapaxes(time_blocks(int(own.sum()), folds), 0, 1)
    evidence, misfit = np.empty((2, size, episodes.modes))
    for seen, unseen in zip(train, test, strict=True):
        _, signatures, shown, averages = _fit(episodes, seen, dynamic, symptom_span)
        evidence[unseen] = signatures.evidence(shown[unseen])
        misfit[unseen] = signatures.misfit(averages[unseen])
    return HeldOut(dynamic, {span: episodes.averaged(evidence, span) for span in spans}, misfit)


def _mean_by_mode(values: Bools, episodes: Episodes) -> Floats:
    return np.bincount(episodes.mode, values) / np.bincount(episodes.mode)


def _limits(episodes: Episodes, held_out: HeldOut, span: int) -> Floats:
    """To be named: a quantile that the blocks can support, carried on to 0.1% as a chi-square would be.

    To keep the name: a fault develops if one half of its record misfits the other by more than the lack of
    rows explains. It will go on doing so, and is allowed that growth once more.
    """

    def quantiles(trial: HeldOut) -> Floats:
        misfit = trial.misfit * settled(episodes.count, span)[:, None]
        return np.array(
            [np.quantile(misfit[episodes.mode == mode, mode], QUANTILE) for mode in range(episodes.modes)]
        )

    freedom = len(episodes.columns) * (1 + held_out.dynamic)
    blocks = quantiles(held_out).clip(1e-6)
    halves = quantiles(_hold_out(episodes, held_out.dynamic, [], span, folds=2))
    growth = (halves / blocks / (2 * (1 - 1 / FOLDS))).clip(1)
    named = blocks * chdtri(freedom, 0.001) / chdtri(freedom, 1 - QUANTILE)
    return np.column_stack([named, np.maximum(named, halves) * growth])


def _marks(episodes: Episodes, columns: Sequence[str], most: int = 3) -> list[list[str]]:
    """In words, what each fault does to the columns that it moves most."""
    names = [columns[column] if columns else f"column {column + 1}" for column in episodes.columns]
    marks = []
    for shift, lively in zip(*departures(episodes.readings, episodes.mode, episodes.first), strict=True):
        size = np.maximum(np.abs(shift), 2 * np.abs(lively))
        moved = np.where(shift > 0, "high", "low"), np.where(lively > 0, "unsteady", "still")
        words = np.where(np.abs(shift) == size, *moved)
        marks.append([f"{names[at]} {words[at]}" for at in np.argsort(-size)[:most] if size[at] >= 0.5])
    return marks
