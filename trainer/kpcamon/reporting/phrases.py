"""Counts, shares and readings as the report writes them."""

import math


def rounded(*values: float) -> list[float]:
    """To three digits, or as many as it takes to show how far apart they are."""
    size, apart = max(map(abs, values)), max(values) - min(values)
    digits = min(max(3, math.ceil(math.log10(size / apart)) + 2), 9) if apart else 9
    return [float(f"{value:.{digits}g}") for value in values]


def readings(*values: float) -> list[str]:
    return [f"{value:,.12g}" for value in rounded(*values)]


def interval(estimate: float, low: float, high: float) -> str:
    return "{} (90% sure: {} to {})".format(*readings(estimate, low, high))
