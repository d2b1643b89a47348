"""Corrections for testing several things at once."""

from collections.abc import Sequence

import numpy as np


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values that bound the chance of any false finding."""
    order = np.argsort(p_values)
    remaining = np.arange(len(order), 0, -1)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * remaining)
    return [min(float(p), 1.0) for p in adjusted[np.argsort(order)]]


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values that bound the expected share of false findings."""
    order = np.argsort(p_values)[::-1]
    rank = np.arange(len(order), 0, -1)
    adjusted = np.minimum.accumulate(np.asarray(p_values)[order] * len(order) / rank)
    return [min(float(p), 1.0) for p in adjusted[np.argsort(order)]]
