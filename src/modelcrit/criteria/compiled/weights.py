"""Smoothed log weights and tail shapes for a tile of columns."""

import math

from modelcrit.arrays import Array
from modelcrit.criteria.compiled.jit import entry
from modelcrit.criteria.compiled.lanes import WIDTH, exp, load, repeat, store, total
from modelcrit.criteria.compiled.pareto import (
    FITTED,
    Tail,
    excuse_ties,
    fit_excesses,
    smooth_tail,
    tail_length,
)
from modelcrit.criteria.pointwise import FLAT_RANGE


@entry
def smooth_rows(
    tile: Array, size: int, largest: Array, r_eff: Array, work: Array, tail: Tail, out: Array
) -> None:
    """Turn rows of log ratios into normalised log weights, and write k and ESS to `out`.

    `largest` holds the positions of each row's largest values, from the top down.
    """
    for row in range(len(largest)):
        values, order = tile[row], largest[row]
        length, peak = tail_length(size, r_eff[row]), values[order[0]]
        flat = True
        for i in range(size):
            values[i] -= peak
            flat &= values[i] >= -FLAT_RANGE
        outcome, k = FITTED, -math.inf
        if not flat:
            for i in range(length + 1):
                work[i] = values[order[i]]
            for i in range(0, length + 1, WIDTH):
                store(work, i, exp(load(work, i)))
            outcome, k = smooth_tail(work, length, tail)
            for i in range(length if outcome == FITTED else 0):
                if values[order[i]] > -math.inf:
                    values[order[i]] = math.log(work[i])
        store(values, size, repeat(-math.inf))
        top = values[order[0]]
        sums = squares = repeat(0.0)
        for i in range(0, size, WIDTH):
            weights = exp(load(values, i) - top)
            sums += weights
            squares += weights * weights
        mass = total(sums)
        log_mass = top + math.log(mass)
        for i in range(0, size, WIDTH):
            store(values, i, load(values, i) - log_mass)
        out[row, 0] = excuse_ties(outcome, k, 1 / mass, size)[1]
        out[row, 1] = r_eff[row] * mass * mass / total(squares)


@entry
def heavier_tails(ordered: Array, size: int, tail: Tail, shapes: Array) -> None:
    """The larger k of the two ends of each sorted row. Repeated values count once."""
    length = tail_length(size, 1.0)
    for row in range(len(shapes)):
        values = ordered[row]
        shapes[row] = -math.inf
        for end, step in (0, 1), (size - 1, -1):
            cutoff, distinct = values[end + step * length], 0
            reach = values[end] / 2 - cutoff / 2
            for i in range(length):
                excess = (values[end + step * i] / 2 - cutoff / 2) / reach
                if excess > 0 and (distinct == 0 or excess < tail.excess[distinct - 1]):
                    tail.excess[distinct] = excess
                    distinct += 1
            outcome, k, _ = fit_excesses(tail, distinct)
            if outcome == FITTED:
                shapes[row] = max(shapes[row], k)
        if not (abs(values[0]) < math.inf and abs(values[size - 1]) < math.inf):
            shapes[row] = math.inf
