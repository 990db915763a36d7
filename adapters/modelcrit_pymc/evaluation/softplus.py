"""log(1 + exp(x)) for long arrays, where most of a logistic regression's time goes.

NumPy calls the C library for each element's `exp` and `log1p` on most processors. Two series in
one compiled loop use the vector units instead, and are as accurate.
"""

import contextlib
import math

import numba
import numpy as np

from modelcrit.arrays import Array

_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, -1, -1)])  # for |r| < ln(2) / 2
_ATANH_SERIES = 1 / np.arange(31, 0, -2)  # for s <= 1 / 3
_LN2_HIGH = round(math.log(2) * 2**32) / 2**32  # short, so that its multiples are exact
_LN2_LOW = -4.2009150726810846e-11
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest whole number in the low bits
_UNDERFLOW = 708.0


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _polynomial(coefficients: Array, x: float) -> float:
    """Horner's rule on the odd and even powers apart, so that neither waits for the other."""
    odd, even = coefficients[0], coefficients[1]
    for k in range(2, len(coefficients), 2):
        odd = odd * (x * x) + coefficients[k]
        even = even * (x * x) + coefficients[k + 1]
    return float(odd * x + even)


@numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})  # type: ignore[untyped-decorator]
def _fill(x: Array, result: Array) -> None:
    for i in range(len(x)):
        distance = abs(x[i])
        shifted = _ROUNDER - distance * (1 / math.log(2))
        halvings = _ROUNDER - shifted
        r = (halvings * _LN2_HIGH - distance) + halvings * _LN2_LOW
        e = _polynomial(_EXP_SERIES, r)
        e *= np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
        e = e if distance < _UNDERFLOW else 0.0
        s = e / (2 + e)  # log(1 + e) = 2 atanh(s)
        result[i] = 2 * s * _polynomial(_ATANH_SERIES, s * s) + (0.0 if x[i] < 0 else x[i])


with contextlib.suppress(RuntimeError):  # nowhere to write: each process compiles for itself
    _fill.enable_caching()


def softplus(x: Array) -> Array:
    flat = np.ascontiguousarray(x, dtype=float).reshape(-1)
    flat.flags.writeable = False  # so that one compiled version serves
    result = np.empty(x.shape)
    _fill(flat, result.reshape(-1))
    return result
