"""The split-chain effective sample size of a mean (Vehtari et al. 2021)."""

import math
from typing import NamedTuple

from numba import intp

from modelcrit.arrays import Array
from modelcrit.kernel.compiled.buffers import padded, zeros
from modelcrit.kernel.compiled.fourier import Spectrum, all_lags, spectrum_workspace
from modelcrit.kernel.compiled.jit import inner
from modelcrit.kernel.compiled.lanes import WIDTH, load, minimum, repeat, store, total

_MARGIN = WIDTH  # zeros before each half chain
_DIRECT_LAGS = 64  # beyond these, one Fourier transform is cheaper than going lag by lag


class ChainWorkspace(NamedTuple):
    """The layout of one quantity's draws, chain after chain, and room to work on them."""

    n_chains: int
    length: int
    centred: Array  # a row per half chain, with zeros on both sides
    products: Array  # per lag, the sum of lagged products
    spectrum: Spectrum


def chain_workspace(n_chains: int, length: int) -> ChainWorkspace:
    """Room for `effective_size` to work on chains of this shape."""
    half = length // 2
    centred = zeros(2 * n_chains, _MARGIN + padded(half) + _DIRECT_LAGS)
    products = zeros(half + _DIRECT_LAGS)
    return ChainWorkspace(n_chains, length, centred, products, spectrum_workspace(half))


@inner
def centre_halves(values: Array, chains: ChainWorkspace) -> float:
    """Fill `chains.centred`, and return the variance of the half chains' means."""
    half, centred = chains.length // 2, chains.centred
    whole = half - half % WIDTH
    origin = values[0]  # makes the sums of a constant exactly zero
    grand_mean = spread = 0.0
    for row in range(len(centred)):
        start = row // 2 * chains.length + row % 2 * (chains.length - half)
        sums = repeat(0.0)
        for i in range(0, whole, WIDTH):
            sums += load(values, start + i) - origin
        mean = total(sums)
        for i in range(whole, half):
            mean += values[start + i] - origin
        mean /= half
        level, target = origin + mean, row * centred.shape[1] + _MARGIN
        for i in range(0, whole, WIDTH):
            store(centred, target + i, load(values, start + i) - level)
        for i in range(whole, half):
            centred[row, _MARGIN + i] = values[start + i] - level
        step = mean - grand_mean
        grand_mean += step / (row + 1)
        spread += step * (mean - grand_mean)
    return spread / (len(centred) - 1)


@inner
def four_lags(chains: ChainWorkspace, lag: int) -> None:
    """Fill `chains.products` from `lag` to `lag + 3`."""
    centred, products = chains.centred, chains.products
    first = second = third = fourth = repeat(0.0)
    for row in range(len(centred)):
        start = row * centred.shape[1] + _MARGIN
        for i in range(start, start + chains.length // 2 - lag, WIDTH):
            # Two early values times two late ones: most loads are then aligned.
            here, before = load(centred, i), load(centred, i - 1)
            near, far = load(centred, i + lag), load(centred, i + lag + 2)
            first += here * near
            second += before * near
            third += here * far
            fourth += before * far
    products[lag], products[lag + 1] = total(first), total(second)
    products[lag + 2], products[lag + 3] = total(third), total(fourth)


@inner
def effective_size(values: Array, chains: ChainWorkspace) -> float:
    """The effective size for the mean of `values`; NaN if they are constant or too few."""
    half, products = chains.length // 2, chains.products
    if half < 3:
        return math.nan
    size = 2 * chains.n_chains * half
    between = centre_halves(values, chains)
    lag = known = intp(0)
    within = variance = even = pair = 0.0
    ceiling, pairs = math.inf, 0.0
    while True:  # Geyer's initial monotone sequence of sums of two autocorrelations
        if lag == known:
            if lag >= _DIRECT_LAGS or even > math.exp(-4 * lag / _DIRECT_LAGS):  # or will be
                all_lags(chains.centred, _MARGIN, half, chains.spectrum, products)
                known = intp(half)
            else:
                four_lags(chains, lag)
                known += 4
        if lag == 0:
            within = products[0] / size * half / (half - 1)
            variance = products[0] / size + between
            if not 0 < variance < math.inf:
                return math.nan
        even = 1 - (within - products[lag] / size) / variance if lag else 1.0
        pair = even + 1 - (within - products[lag + 1] / size) / variance
        if pair <= 0 or lag >= half - 5:
            break
        ceiling = minimum(ceiling, pair)
        pairs += ceiling
        lag += 2
    last = even if even > 0 or pair >= 0 else 0.0
    time = 2 * pairs - 1 + last if lag else 2.0  # with no pair at all, R's posterior gives 2
    shortest = 1 / math.log10(size)
    return size / (time if time > shortest else shortest)
