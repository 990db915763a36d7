"""The cumulative Jensen-Shannon distance between draws and the same draws reweighted."""

import math
from typing import Any

from modelcrit.kernel.compiled.jit import entry, inlined

# Below this relative change, two terms of the series are right to 1e-8, and logarithms would cancel.
_SMALL = 0.02


@inlined
def _divergence(p: float, excess: float) -> float:
    """p log(p / r) + q log(q / r), where q is p + excess and r their mean."""
    q, middle = p + excess, p + excess / 2
    return p * math.log(p / middle) + (q * math.log(q / middle) if q > 0 else 0.0)


@entry
def distances(gaps: Any, orders: Any, weights: Any, out: Any) -> None:
    """Fills `out` (row, weighting) with the larger distance, of each row and of its negative.

    A row is given by the `orders` that sort it, and the `gaps` between its sorted values.
    """
    share = 1 / orders.shape[1]
    for i in range(len(gaps)):
        order, width = orders[i], 0.0
        for gap in gaps[i]:
            width += gap
        for k in range(len(weights)):
            excess = p = up = down = area = 0.0
            for j, gap in enumerate(gaps[i]):
                excess += weights[k, order[j]] - share
                p += share
                below = 2 * p + excess
                above = 2 - below
                area += gap * below
                if abs(excess) < _SMALL * min(below, above):
                    ratio = excess / (below * above)
                    e_up, e_down, scale = ratio * above, ratio * below, gap * excess / 2
                    up += scale * e_up * (1 + e_up * e_up * (1 / 6))
                    down += scale * e_down * (1 + e_down * e_down * (1 / 6))
                else:
                    up += gap * _divergence(p, excess)
                    down += gap * _divergence(1 - p, -excess)
            larger = max(up / area, down / (2 * width - area)) if width > 0 else 0.0
            out[i, k] = math.sqrt(larger / math.log(2))
