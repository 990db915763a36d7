"""Lagged products at every lag, through the power spectrum of eight series at a time."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from modelcrit.arrays import Array, IntArray
from modelcrit.kernel.compiled.buffers import empty
from modelcrit.kernel.compiled.jit import inner
from modelcrit.kernel.compiled.lanes import (
    WIDTH,
    load,
    load_one,
    minimum,
    repeat,
    store,
    times_minus_i,
    total,
)


class Spectrum(NamedTuple):
    """Room and tables for transforms of one size, a power of two."""

    signal: Array  # lanes for each time: the real parts of four series, then the imaginary parts
    power: Array
    circle: Array  # the cosine, then the sine, of each step of a full turn
    bit_reversed: IntArray


def spectrum_workspace(length: int) -> Spectrum:
    """Room for series of this length, and as many zeros to stop them wrapping round."""
    size = 1 << (2 * max(length, 4) - 1).bit_length()
    return Spectrum(empty(size * WIDTH), empty(size), *_tables(size))


@lru_cache(maxsize=4)
def _tables(size: int) -> tuple[Array, IntArray]:
    order = np.zeros(1, np.intp)
    while len(order) < size:
        order = np.concatenate([2 * order, 2 * order + 1])
    return np.exp(2j * np.pi / size * np.arange(size)).view(float), order


@inner
def _transform(signal: Array, size: int, circle: Array) -> None:
    """Transform in place, leaving the frequencies in bit-reversed order."""
    span, turn = size // 2 * WIDTH, len(circle) // size
    while span >= WIDTH:
        low = angle = 0
        for _ in range(size // 2):
            a, b = load(signal, low), load(signal, low + span)
            cosine, sine = load_one(circle, angle), load_one(circle, angle + 1)
            store(signal, low, a + b)
            store(signal, low + span, (a - b) * cosine + times_minus_i(a - b) * sine)
            low += WIDTH
            low += low & span  # step over the block's upper half
            angle = (angle + turn) & (len(circle) // 2 - 1)
        span, turn = span // 2, turn * 2


@inner
def all_lags(series: Array, first: int, length: int, spectrum: Spectrum, products: Array) -> None:
    """For each lag, sum the lagged products of `length` values of every row, from `first`.

    Two real rows ride in one complex series: the real part of its products is the sum of theirs.
    """
    signal, power, circle, bit_reversed = spectrum
    size = len(power)
    for group in range(0, len(series), WIDTH):
        for i in range(size):
            store(signal, i * WIDTH, repeat(0.0))
        for lane in range(minimum(WIDTH, len(series) - group)):
            for i in range(length):
                signal[i * WIDTH + lane] = series[group + lane, first + i]
        _transform(signal, size, circle)
        for i in range(size):
            amplitudes = load(signal, i * WIDTH)
            power[i] = total(amplitudes * amplitudes) + (power[i] if group else 0.0)

    # The way back is one series: deal it into the four complex lanes, and combine their transforms.
    quarter = size // 4
    for i in range(quarter):
        store(signal, i * WIDTH, repeat(0.0))
        for lane in range(4):
            signal[i * WIDTH + lane] = power[bit_reversed[4 * i + lane]]
    _transform(signal, quarter, circle)
    for lag in range(length):
        start, product = bit_reversed[4 * (lag & (quarter - 1))] * WIDTH, 0.0
        for lane in range(4):
            angle = 2 * (lag * lane & (size - 1))
            product += signal[start + lane] * circle[angle]
            product += signal[start + lane + 4] * circle[angle + 1]
        products[lag] = product / size
