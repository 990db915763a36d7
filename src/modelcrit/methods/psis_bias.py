"""What PSIS leaves in a total when no single unit fails.

Draws seldom reach the far tail of heavy ratios, so each term is a little too high, and most of all
where k came out low by chance. Those errors add up as n, where Monte Carlo error adds up as its root.
"""

import numpy as np

from modelcrit.arrays import Array, BoolArray
from modelcrit.kernel.pointwise import PointwiseTerms

# In simulations with exact answers, a unit's bias is about mcse * (k / 0.58)^4, for the mean k of
# units like it. That holds within a factor of 2 from k = 0.3 to 0.8, for 1,000 or 4,000 draws, and
# for one effect a unit or three. tests/benchmarks/bench_repair_errors.py checks what follows from it.
K_WHERE_BIAS_IS_MCSE = 0.58
BIAS_POWER = 4
K_RANGE = (-0.5, 1.0)  # so that no one unit sways a mean
# Units are alike if their terms' variances are within a factor of about 2: this many half-octaves.
PEER_BINS = 2
# Weights that correct an approximation are common to all units, and so is the tail that they miss.
# The total's bias is then about mcse * (k / 0.33)^2, in simulations with 1 to 30 parameters.
CORRECTION_K_WHERE_BIAS_IS_MCSE = 0.33
# A bias matters once it is past both of these: half a unit of elpd, which is one of LOOIC, and
# what the Monte Carlo error allows for anyway.
LEAST_MATERIAL_BIAS = 0.5
MATERIAL_ERRORS = 2.0


def likely_bias(terms: PointwiseTerms, units: BoolArray | slice = slice(None)) -> Array:
    """By how much the PSIS term of each of these units is likely to be too high."""
    k, variance = np.clip(terms.pareto_k[units], *K_RANGE), terms.p_waic[units]
    if not len(k):
        return np.empty(0)
    bins = (2 * np.log2(np.clip(np.nan_to_num(variance), 2.0**-40, 2.0**20)) + 80).astype(np.intp)
    window = np.ones(2 * PEER_BINS + 1)
    sums, counts = (
        np.convolve(np.bincount(bins, weights), window)[bins + PEER_BINS] for weights in (k, None)
    )
    share = (np.maximum(sums / counts, 0) / K_WHERE_BIAS_IS_MCSE) ** BIAS_POWER
    return np.asarray(np.nan_to_num(terms.mcse[units], posinf=0) * share)


def correction_bias(k: float, mcse: float) -> float:
    """By how much a total from corrected approximate draws is likely to be too high."""
    return mcse * (max(k, 0) / CORRECTION_K_WHERE_BIAS_IS_MCSE) ** 2


def material_bias(mcse: float) -> float:
    """The summed bias from which a total is unreliable."""
    return max(LEAST_MATERIAL_BIAS, MATERIAL_ERRORS * mcse)
