"""WAIC and PSIS-LOO terms for a tile of units.

`scan_units` reads every draw and sets aside each unit's lowest log-likelihoods, a few more than its
tail. NumPy sorts those, and `finish_units` smooths them. The other draws, the body, keep their raw
ratio, so ratio times likelihood is constant there and two sums describe them fully.
"""

import math

import numpy as np

from modelcrit.arrays import Array
from modelcrit.criteria.compiled.buffers import RUN
from modelcrit.criteria.compiled.ess import Chains, effective_size
from modelcrit.criteria.compiled.jit import entry, inner
from modelcrit.criteria.compiled.lanes import (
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
    store,
    total,
)
from modelcrit.criteria.compiled.pareto import (
    FITTED,
    FLAT,
    Tail,
    excuse_ties,
    smooth_tail,
    tail_length,
)
from modelcrit.criteria.pointwise import FLAT_RANGE

# A unit's record: its results, then what the scan leaves for the finish.
RECORD = np.dtype(
    [(name, float) for name in ("lppd", "p_waic", "elpd_loo", "pareto_k", "r_eff", "ess", "mcse")]
    + [("tail_fit", np.intp), ("n_lowest", np.intp)]
    + [(name, float) for name in ("body_top", "body_sum", "body_squares")]
)
_WIDE_RANGE = 300.0  # beyond this, a ratio cannot be had as the reciprocal of a likelihood


@inner
def _range_and_mean(column: Array, size: int, totals: Array) -> tuple[float, float, float]:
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


@inner
def _set_aside(column: Array, size: int, threshold: float, lowest: Array) -> int:
    """Copy the values below `threshold` to `lowest`, and count them."""
    found = np.uintp(0)
    for start in range(0, size, RUN):
        bits = 0
        for i in range(0, RUN, WIDTH):
            bits |= less_bits(load(column, start + i), threshold) << i
        while bits:
            lowest[found] = column[np.uintp(start + lowest_bit(bits))]
            found += np.uintp(1)
            bits &= bits - 1
    return int(np.intp(found))


@entry
def scan_units(
    tile: Array, records: Array, totals: Array, lowest: Array, work: Array, chains: Chains
) -> int:
    """Fill each row of `lowest` to a common width, and return it.

    A record's r_eff is estimated if it is NaN. At the first unit with a value that is not finite,
    returns -1 - its row.
    """
    size = chains.n_chains * chains.length
    likelihood, ratios = work[0], work[1]
    width = 0
    for row in range(len(records)):
        column, unit = tile[row], records[row]
        low, high, mean = _range_and_mean(column, size, totals)
        if math.isnan(mean):
            return -1 - row

        store(column, size, repeat(mean))
        sums = squares = repeat(0.0)
        smallest = math.exp(low - high)
        for i in range(0, size, WIDTH):
            values = load(column, i)
            scaled = exp(values - high)
            store(likelihood, i, scaled)
            store(ratios, i, smallest / scaled)
            sums += scaled
            squares += (values - mean) * (values - mean)
        unit["p_waic"] = total(squares) / (size - 1)
        if high - low <= FLAT_RANGE:
            unit["lppd"] = unit["elpd_loo"] = mean
            unit["pareto_k"], unit["r_eff"], unit["ess"], unit["mcse"] = -math.inf, 1.0, size, 0.0
            unit["tail_fit"], unit["n_lowest"] = FLAT, 0
            continue
        padding = -size % WIDTH * likelihood[size]
        unit["lppd"] = high + math.log((total(sums) - (padding if size % WIDTH else 0.0)) / size)
        if high - low > _WIDE_RANGE:
            for i in range(0, size, WIDTH):
                store(ratios, i, exp(low - load(column, i)))
        if math.isnan(unit["r_eff"]):
            r_eff = effective_size(likelihood, chains) / size
            unit["r_eff"] = 1.0 if math.isnan(r_eff) else r_eff

        # Guess from the moments a threshold just past the tail, and relax it until it is.
        needed = tail_length(size, unit["r_eff"]) + 1
        for i in range(size, len(column)):
            column[i] = math.inf
        deviation = math.sqrt(unit["p_waic"])
        distance, step = -0.72 * math.log(needed / size) - 0.7, 0.25
        while True:
            threshold = mean - distance * deviation if step < 4 else math.inf
            found = _set_aside(column, size, threshold, lowest[row])
            if found >= needed:
                break
            distance, step = distance - step, 2 * step
        unit["n_lowest"], width = found, max(width, found)

        top = math.exp(low - threshold)
        store(ratios, size, repeat(top))
        sums = squares = repeat(0.0)
        for i in range(0, size, WIDTH):
            below = minimum(load(ratios, i) - top, 0.0)
            sums += below
            squares += below * below
        unit["body_top"], unit["body_sum"], unit["body_squares"] = top, total(sums), total(squares)
    for row in range(len(records)):
        for i in range(records[row]["n_lowest"], width, WIDTH):
            store(lowest[row], i, repeat(math.inf))
    return width


@entry
def finish_units(lowest: Array, records: Array, size: int, work: Array, tail: Tail) -> None:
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
        outcome, k = smooth_tail(weights, length, tail)

        shift = 0.0
        if outcome == FITTED and values[length] - low > _WIDE_RANGE:
            for i in range(found):
                gains[i] = math.log(weights[i]) + (values[i] - low) if i < length else 0.0
                shift = max(shift, gains[i])
            for i in range(found):
                gains[i] = math.exp(gains[i] - shift)
        else:
            for i in range(0, found, WIDTH):
                store(gains, i, load(weights, i) / load(gains, i))
        store(weights, found, repeat(0.0))
        store(gains, found, repeat(0.0))
        weight_sums = weight_squares = gain_sums = errors = repeat(0.0)
        for i in range(0, found, WIDTH):
            weight = load(weights, i)
            weight_sums += weight
            weight_squares += weight * weight
            gain_sums += load(gains, i)

        # Each ratio in the body is `top` plus a deviation, whose sum and sum of squares we hold.
        body, body_gain = size - found, math.exp(-shift)
        top, first, second = unit["body_top"], unit["body_sum"], unit["body_squares"]
        mass = total(weight_sums) + body * top + first
        square_mass = total(weight_squares) + (body * top + 2 * first) * top + second
        gain = total(gain_sums) + body * body_gain
        for i in range(0, found, WIDTH):
            error = load(gains, i) * (1 / gain) - load(weights, i) * (1 / mass)
            errors += error * error
        offset = body_gain / gain - top / mass
        variance = total(errors) + (body * offset - 2 * first / mass) * offset + second / mass**2

        unit["elpd_loo"] = low + shift + math.log(gain / mass)
        unit["ess"] = unit["r_eff"] * mass * mass / square_mass
        unit["mcse"] = math.sqrt(math.log1p(max(variance, 0.0) / unit["r_eff"]))
        unit["tail_fit"], unit["pareto_k"] = excuse_ties(outcome, k, 1 / mass, size)
