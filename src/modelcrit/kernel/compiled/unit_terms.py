"""WAIC and PSIS-LOO terms for a tile of units.

`scan_units` reads every draw and sets aside each unit's lowest log-likelihoods, a few more than its
tail. NumPy sorts those, and `finish_units` smooths them. The other draws, the body, keep their raw
ratio, so ratio times likelihood is constant there and two sums describe them fully.
"""

import math

import numpy as np
from numpy.typing import NDArray

from modelcrit.arrays import Array
from modelcrit.kernel.compiled.buffers import RUN
from modelcrit.kernel.compiled.ess import ChainWorkspace, effective_size
from modelcrit.kernel.compiled.jit import entry, inlined, inner
from modelcrit.kernel.compiled.lanes import (
    SMALL,
    WIDTH,
    exp,
    greatest,
    least,
    less_bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    repeat,
    small_coshm1,
    small_sinh,
    store,
    total,
)
from modelcrit.kernel.compiled.pareto import (
    FITTED,
    FLAT,
    Tail,
    excuse_ties,
    fit_tail,
    smooth_tail,
    tail_length,
)
from modelcrit.kernel.tail_fit import FLAT_RANGE

# A unit's record: its results, then what the scan leaves for the finish.
RECORD = np.dtype(
    [(name, float) for name in ("lppd", "p_waic", "elpd_loo", "pareto_k", "r_eff", "ess", "mcse")]
    + [("tail_fit", np.int8), ("n_lowest", np.intp)]
    + [(name, float) for name in ("body_centre", "body_sum", "body_squares")],
    align=True,
)
# Ranges of a unit's terms.
_SUBTRACTION_RANGE = 7.0  # within it, the body's sums are all the draws' less the lowest, to 1e-12
_WIDE_RANGE = 300.0  # beyond it, a smoothed ratio over a raw one may overflow


@inner
def range_and_mean(column: Array, size: int, totals: Array) -> tuple[float, float, float]:
    """Also adds the column to `totals`. The mean is NaN if any value is not finite."""
    origin = column[0]
    store(column, size, repeat(origin))
    low = high = repeat(origin)
    sums = repeat(0.0)
    for i in range(0, size, WIDTH):
        values = load(column, i)
        low, high = minimum(low, values), maximum(high, values)
        sums += values - origin
        store(totals, i, load(totals, i) + values)
    mean = origin + total(sums) / size
    if not abs(mean) < math.inf:  # or the sum overflowed
        mean = 0.0
        for i in range(size):
            mean += column[i] / size + 0 * column[i]
    return least(low), greatest(high), mean


@inlined
def run_below(column: Array, start: int, size: int, threshold: float) -> int:
    """A bit for each value of the run from `start` that is below the threshold."""
    bits = 0
    for i in range(0, RUN, WIDTH):
        bits |= less_bits(load(column, start + i), threshold) << i
    return bits & (1 << size - start) - 1 if size - start < RUN else bits


@inner
def pad_for_sorting(row: Array, found: int, width: int) -> None:
    for i in range(found, width, WIDTH):
        store(row, i, repeat(math.inf))


@inner
def copy_lowest(
    column: Array, size: int, needed: int, mean: float, variance: float, out: Array
) -> tuple[float, int]:
    """Copy the values below a threshold to `out`. Returns the threshold and their count.

    The first guess suits normal and chi-squared shapes, and is relaxed until `needed` pass it.
    """
    distance, step = -0.72 * math.log(needed / size) - 0.63, 0.125
    while True:
        threshold = mean - distance * math.sqrt(variance) if step < 4 else math.inf
        found = 0
        for start in range(0, size, RUN):
            bits = run_below(column, start, size, threshold)
            while bits:
                out[np.uintp(found)] = column[np.uintp(start + lowest_bit(bits))]
                found += 1
                bits &= bits - 1
        if found >= needed:
            return threshold, found
        distance, step = distance - step, 2 * step


@inner
def _exponentiate(
    column: Array, size: int, low: float, high: float, mean: float, likelihood: Array
) -> tuple[float, float, float, float]:
    """Returns lppd, p_waic and all the draws' `_ratio_sums`.

    Fills `likelihood` up to a scale and a shift, neither of which changes its effective size.
    """
    narrow = maximum(high - mean, mean - low) <= SMALL
    level, shift = (mean, 1.0) if narrow else (high, 0.0)
    sums = squares = first = second = repeat(0.0)
    store(column, size, repeat(mean))
    if narrow:  # one short series gives both exp(x) - 1 and exp(-x) - 1
        for i in range(0, size, WIDTH):
            x = load(column, i) - mean
            even, odd = small_coshm1(x), small_sinh(x)
            scaled, excess = even + odd, even - odd
            store(likelihood, i, scaled)
            sums, squares = sums + scaled, squares + x * x
            first, second = first + excess, second + excess * excess
    else:
        for i in range(0, size, WIDTH):
            scaled = exp(load(column, i) - high)
            store(likelihood, i, scaled)
            sums += scaled
        usual = math.exp(high - mean)
        for i in range(0, size, WIDTH):
            x, excess = load(column, i) - mean, 1.0 / load(likelihood, i) - usual
            squares += x * x
            first, second = first + excess, second + excess * excess
    padding, factor = -size % WIDTH, math.exp(low - level)
    mean_scaled = (total(sums) - padding * likelihood[size - 1 + padding]) / size
    lppd, p_waic = level + math.log(shift + mean_scaled), total(squares) / (size - 1)
    return lppd, p_waic, factor * total(first), factor * factor * total(second)


@inner
def _ratio_sums(
    values: Array, count: int, low: float, centre: float, floor: float
) -> tuple[float, float]:
    """How far the ratios lie from that of `centre`: the sum, and the sum of squares.

    A value below `floor` counts as `floor`.
    """
    store(values, count, repeat(centre))
    usual, first, second = math.exp(low - centre), repeat(0.0), repeat(0.0)
    for i in range(0, count, WIDTH):
        excess = exp(low - maximum(load(values, i), floor)) - usual
        first += excess
        second += excess * excess
    return total(first), total(second)


@entry
def scan_units(
    tile: Array, records: NDArray[np.void], totals: Array, work: Array, chains: ChainWorkspace
) -> int:
    """Leave each unit's lowest values at the start of its row, and return their common width.

    A record's r_eff is estimated if it is NaN. At the first unit with a value that is not finite,
    returns ~row instead.
    """
    size = chains.n_chains * chains.length
    width = 0
    for row in range(len(records)):
        column, unit = tile[row], records[row]
        low, high, mean = range_and_mean(column, size, totals)
        if math.isnan(mean):
            return ~row

        unit["lppd"], unit["p_waic"], first, second = _exponentiate(
            column, size, low, high, mean, work
        )
        if high - low <= FLAT_RANGE:
            unit["lppd"] = unit["elpd_loo"] = mean
            unit["pareto_k"], unit["r_eff"], unit["ess"], unit["mcse"] = -math.inf, 1.0, size, 0.0
            unit["tail_fit"], unit["n_lowest"] = FLAT, 0
            continue
        if math.isnan(unit["r_eff"]):
            r_eff = effective_size(work, chains) / size
            unit["r_eff"] = 1.0 if math.isnan(r_eff) else r_eff

        needed = tail_length(size, unit["r_eff"]) + 1
        threshold, found = copy_lowest(column, size, needed, mean, unit["p_waic"], work)
        if high - low < _SUBTRACTION_RANGE:
            centre, aside = mean, _ratio_sums(work, found, low, mean, low)
            body = first - aside[0], second - aside[1]
        else:
            centre, body = threshold, _ratio_sums(column, size, low, threshold, threshold)
        unit["body_centre"] = math.exp(low - centre)
        unit["body_sum"], unit["body_squares"] = body
        for i in range(0, found, WIDTH):
            store(column, i, load(work, i))
        unit["n_lowest"], width = found, maximum(width, found)
    for row in range(len(records)):
        pad_for_sorting(tile[row], records[row]["n_lowest"], width)
    return width


@entry
def finish_units(
    lowest: Array, records: NDArray[np.void], size: int, work: Array, tail: Tail
) -> None:
    """Complete each record from its row of `lowest`, now sorted."""
    weights, gains = work[0], work[1]  # a gain is weight times likelihood: 1 until smoothed
    for row in range(len(records)):
        values, unit = lowest[row], records[row]
        found, low = unit["n_lowest"], values[0]
        if not found:
            continue
        for i in range(0, found, WIDTH):
            raw = exp(low - load(values, i))
            store(weights, i, raw)
            store(gains, i, raw)
        length = tail_length(size, unit["r_eff"])
        outcome, k, sigma = fit_tail(weights, length, tail)
        if outcome == FITTED:
            smooth_tail(weights, length, k, sigma, tail)

        shift = 0.0
        if outcome == FITTED and values[length] - low > _WIDE_RANGE:
            for i in range(found):
                gains[i] = math.log(weights[i]) + (values[i] - low) if i < length else 0.0
                shift = maximum(shift, gains[i])
            for i in range(found):
                gains[i] = math.exp(gains[i] - shift)
        else:
            for i in range(0, found, WIDTH):
                store(gains, i, load(weights, i) / load(gains, i))
        store(weights, found, repeat(0.0))
        store(gains, found, repeat(0.0))
        weight_sums = gain_sums = squares = errors = repeat(0.0)
        for i in range(0, found, WIDTH):
            weight_sums += load(weights, i)
            gain_sums += load(gains, i)
        body, body_gain = size - found, math.exp(-shift)
        mass = total(weight_sums) + body * unit["body_centre"] + unit["body_sum"]
        gain = total(gain_sums) + body * body_gain
        for i in range(0, found, WIDTH):
            weight = load(weights, i) * (1 / mass)
            error = load(gains, i) * (1 / gain) - weight
            squares += weight * weight
            errors += error * error

        # Each weight in the body is `centre` plus a deviation, whose sum and sum of squares we hold.
        centre, first = unit["body_centre"] / mass, unit["body_sum"] / mass
        second, offset = unit["body_squares"] / mass / mass, body_gain / gain - centre
        variance = total(errors) + (body * offset - 2 * first) * offset + second
        unit["elpd_loo"] = low + shift + math.log(gain / mass)
        unit["ess"] = unit["r_eff"] / (
            total(squares) + (body * centre + 2 * first) * centre + second
        )
        unit["mcse"] = math.sqrt(math.log1p(maximum(variance, 0.0) / unit["r_eff"]))
        unit["tail_fit"], unit["pareto_k"] = excuse_ties(outcome, k, 1 / mass, size)
