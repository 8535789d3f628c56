"""Signatures tried on held-out blocks of each mode: which design names most steps, and its limits."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from kpcamon.training.diagnosis.folds import FOLDS, time_blocks
from kpcamon.training.diagnosis.signatures import Design, fit_design
from kpcamon.training.diagnosis.stretches import LabelledStretches
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.diagnosis.modes import Signatures, settled

SPANS = (1, 2, 5, 10, 20)
# What a choice must add to the share of steps named rightly. A longer span answers later, and a design that
# goes by size misnames a fault that has grown.
SPAN_COST, SIZE_COST = 0.002, 0.02
QUANTILE = 0.9
# With this many rows or fewer, a fault's direction is uncertain by some 25°.
FEW_ROWS = 20


class Trial(NamedTuple):
    """For each step, by signatures that had not seen its block."""

    design: Design
    evidence: Floats  # (n, K)
    misfit: Floats  # (n, K)


def best_trial(stretches: LabelledStretches, search: bool) -> tuple[Trial, int]:
    """The best design, with its evidence averaged over the span that is returned beside it."""
    sizes = np.bincount(stretches.mode)
    # An average must be short beside a held-out block, or it would be made of training rows.
    symptom_span = int(np.clip(min(stretches.length / 4, np.median(sizes[1:]) / (3 * FOLDS)), 1, SPANS[-1]))
    spans = [span for span in SPANS if span <= max(1, stretches.length / 3)]
    # Labels that change every few rows mark separate samples, whose order means nothing.
    followed = np.bincount(stretches.mode[~stretches.first], minlength=stretches.modes)
    ordered = search and stretches.length >= 10 and followed.min() >= 10
    best, most = None, -np.inf
    for sized in (False, True)[: 1 + search]:
        for dynamic in (False, True)[: 1 + ordered]:
            trial = hold_out(stretches, Design(dynamic, sized, symptom_span), FOLDS)
            for rank, span in enumerate(spans):
                evidence = stretches.averaged(trial.evidence, span)
                right = np.bincount(stretches.mode, evidence.argmax(axis=1) == stretches.mode) / sizes
                worth = right.mean() - SPAN_COST * rank - SIZE_COST * sized
                if worth > most:
                    best, most = (trial._replace(evidence=evidence), span), worth
    assert best
    return best


def hold_out(stretches: LabelledStretches, design: Design, folds: int) -> Trial:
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


def misfit_limits(stretches: LabelledStretches, trial: Trial, signatures: Signatures) -> Floats:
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
    halves = quantiles(hold_out(stretches, trial.design, 2).misfit)
    growth = (halves / blocks / (2 * (1 - 1 / FOLDS))).clip(1)
    freedom = len(stretches.columns) * (1 + trial.design.dynamic)
    named = blocks * chdtri(freedom, 0.001) / chdtri(freedom, 1 - QUANTILE)
    shifts = np.square(signatures.means - signatures.means[0]).sum(axis=1)
    named += shifts / (4 + (np.bincount(stretches.mode) / FEW_ROWS) ** 2)
    return np.column_stack([named, np.maximum(named, halves) * growth])
