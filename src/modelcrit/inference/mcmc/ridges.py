"""Measures the mass that lies beyond the last draws, by following a ridge round its bend.

Each end of each coordinate gets an importance sample, from a polynomial curve fitted to the
outermost draws. The part that overlaps them sets the scale for the part that goes further.
"""

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference.mcmc.mixture import Mixture, log_student
from modelcrit.inference.mcmc.target import Target

OUTER_SHARE, LAST_DRAWS = 0.05, 4
MOST_MISSED, LEAST_MISSED_DRAWS = 0.005, 20
PROBES, LEAST_PROBE_ESS, DF = 600, 30, 6.0
MOST_DIMENSIONS = 10  # in more, the weights are too uneven to tell
EXTENSION_SHARE = 0.03


@attrs.frozen(eq=False)
class MissedEnd:
    """The share of the posterior beyond the draws of a coordinate, and points from that part."""

    coordinate: int
    share: float
    points: Array


def missed_ends(target: Target, points: Array, rng: np.random.Generator) -> list[MissedEnd]:
    """Where (m, d) posterior draws stop short. It takes `cost(d)` evaluations."""
    sides = [(j, sign) for j in range(target.n_free) for sign in (1, -1) if cost(target.n_free)]
    return [end for j, sign in sides if (end := _beyond(target, points, j, sign, rng))]


def cost(d: int) -> int:
    return 2 * d * PROBES if 2 <= d <= MOST_DIMENSIONS else 0


def _beyond(
    target: Target, points: Array, j: int, sign: int, rng: np.random.Generator
) -> MissedEnd | None:
    d = target.n_free
    outer = points[np.argsort(sign * points[:, j])[-int(OUTER_SHARE * len(points)) :]]
    start, step = outer[0, j], outer[:, j].mean() - outer[0, j]
    along, others = (outer[:, j] - start) / step, np.delete(outer, j, axis=1)
    terms = 4 if d <= 4 else 3  # the errors of many cubics add up to more than they gain
    powers = np.vander(np.nan_to_num(along), terms)
    try:
        solver = np.linalg.pinv(powers)
        curve = solver @ others
        offsets = others - powers @ curve
        root = np.linalg.cholesky(offsets.T @ offsets / len(outer))
    except np.linalg.LinAlgError:  # stuck chains, which have a doubt of their own
        return None
    reach = rng.exponential(2, PROBES)
    noise = rng.standard_normal((PROBES, d - 1)) * np.sqrt(DF / rng.chisquare(DF, (PROBES, 1)))
    onward = np.vander(reach, terms)
    widths = np.sqrt(1 + ((onward @ solver) ** 2).sum(axis=1))  # the curve is less sure far out
    across = onward @ curve + widths[:, None] * noise @ root.T
    probes = np.insert(across, j, start + step * reach, axis=1)
    log_weights = target(probes) + reach / 2 - log_student((noise**2).sum(axis=1), DF, d - 1)
    log_weights += (d - 1) * np.log(widths)
    weights, past = np.exp(log_weights - log_weights.max()), reach > along[-LAST_DRAWS]
    within, beyond = weights[~past], weights[past]
    if not within.sum() ** 2 > LEAST_PROBE_ESS * (within @ within):
        return None
    surely = beyond.sum() - np.sqrt(beyond @ beyond)  # less a standard error
    missed = (len(outer) - LAST_DRAWS) * surely / within.sum() - LAST_DRAWS
    if not missed > max(MOST_MISSED * len(points), LEAST_MISSED_DRAWS):
        return None
    chosen = rng.choice(np.flatnonzero(past), 200, p=beyond / beyond.sum())
    return MissedEnd(j, missed / len(points), probes[chosen])


def extended(mixture: Mixture, ends: list[MissedEnd]) -> Mixture:
    """The mixture with a component on each missed end."""
    for end in ends:
        centre = end.points.mean(axis=0)
        root = mixture.roots[mixture.nearest(centre)]
        white = np.linalg.solve(root, (end.points - centre).T)
        shape = np.linalg.cholesky(np.cov(white.clip(-1e4, 1e4)) + 1e-2 * np.eye(len(centre)))
        mixture = mixture.with_component(EXTENSION_SHARE, centre, root @ shape)
    return mixture
