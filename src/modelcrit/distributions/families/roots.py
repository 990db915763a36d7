"""Quantiles by inverting tail probabilities, for laws that have no formula for them."""

import numpy as np

from modelcrit.distributions.families.special import Formula, Values, patched

LARGEST_COUNT = 2.0**53


def _shortfall(log_tail: Formula, x: Values, below: Values, above: Values, *rest: Values) -> Values:
    """Rises with x and is 0 at the quantile. The smaller tail is used, since it has the digits."""
    gap = np.zeros(np.shape(x))
    gap = patched(
        gap, below <= above, lambda p, *a: log_tail(False, *a) - np.log(p), below, x, *rest
    )
    return patched(
        gap, below > above, lambda p, *a: np.log(p) - log_tail(True, *a), above, x, *rest
    )


def continuous_quantile(
    log_tail: Formula, low: Values, high: Values, below: Values, above: Values, *rest: Values
) -> Values:
    """The x between `low` and `high` with the probabilities `below` and `above` on its two sides."""
    from scipy.optimize.elementwise import find_root

    def gap(x: Values, *arguments: Values) -> Values:
        return np.tanh(_shortfall(log_tail, x, *arguments) / 20)  # finite outside the support

    low, high, *arguments = np.broadcast_arrays(low, high, below, above, *rest)
    found = find_root(gap, (low, high), args=tuple(arguments), tolerances={"xrtol": 1e-13})
    # With no change of sign, the root is an end of the bracket, to within rounding.
    end = np.where((above == 0) | (gap(low, *arguments) < 0), high, low)
    return np.where(found.success & (below > 0) & (above > 0), found.x, end)


def count_quantile(
    log_tail: Formula, low: Values, below: Values, above: Values, *rest: Values
) -> Values:
    """The smallest whole x, from `low` on, with at least the probability `below` at or under it."""
    low, *arguments = np.broadcast_arrays(low, below, above, *rest)

    def reached(x: Values) -> Values:
        return (_shortfall(log_tail, x, *arguments) >= -1e-13) | (below == 0) | (x > LARGEST_COUNT)

    short, step = low - 1.0, np.ones(low.shape)
    while not (done := reached(short + step)).all():
        short, step = np.where(done, short, short + step), np.where(done, step, 2 * step)
    while (step > 1).any():
        half = np.floor(step / 2)
        short, step = np.where(reached(short + half), short, short + half), step - half
    return np.where((above == 0) | (short >= LARGEST_COUNT), np.inf, short + 1)


def positive_quantile(
    log_tail: Formula, log_low: Values, log_high: Values, *rest: Values
) -> Values:
    """As `continuous_quantile`, for a root that may be of any size, between two logs."""

    def in_logs(upper: bool, log_x: Values, *shapes: Values) -> Values:
        return log_tail(upper, np.exp(log_x), *shapes)

    return np.exp(continuous_quantile(in_logs, log_low, log_high, *rest))
