"""Climbing by the outer product of the units' scores (Berndt, Hall, Hall and Hausman 1974).

That product estimates the curvature from k evaluations, where a Hessian takes k ** 2.
"""

import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference.optimiser.curvature import Curvature
from modelcrit.inference.optimiser.objective_function import Objective, Point

SCORE_STEP = 1e-5  # in standard errors: a forward difference's bias and rounding are then alike
MOST_TERMS_HELD = 2**23  # 64 MB
STEP_MULTIPLES = np.array([0.25, 1, 4])  # away from a maximum, the product overstates the curvature
DAMPING = 1e-3  # Marquardt's, so that a direction with no information gets no step
SINGULAR_EIGENVALUE = 1e-9  # of the scores' correlations; a smaller one may be rounding alone
LONGEST_LOG_STEP = 4.0  # further out lie plateaus and noise


def score_offsets(basis: Array) -> Array:
    """No step, and then a short one along each column."""
    offsets = np.zeros((basis.shape[1] + 1, len(basis)))
    offsets[1:] = SCORE_STEP * basis.T
    return offsets


def outer_product(objective: Objective, point: Point) -> Curvature | None:
    """A quadratic model from the scores, or None if they are not finite or not independent."""
    terms = objective.by_unit(point.free + score_offsets(point.basis))
    scores = terms[1:]
    scores -= terms[0]
    roots = _by_root_count(objective, scores)
    information = roots @ roots.T / SCORE_STEP**2
    sizes = np.sqrt(information.diagonal())
    if not (np.isfinite(information).all() and sizes.all()):
        return None
    eigenvalues, axes = np.linalg.eigh(information / sizes / sizes[:, None])
    if eigenvalues[0] < SINGULAR_EIGENVALUE:
        return None
    slope = scores.sum(axis=1) / SCORE_STEP / sizes @ axes
    here = Point(point.free, point.value, point.moving, point.basis / sizes)
    return Curvature(here, slope, eigenvalues, axes, np.inf, blocked=False)


def _by_root_count(objective: Objective, scores: Array) -> Array:
    """So that the score of a counted row enters the outer product once for each copy."""
    if objective.counts is None:
        return scores
    padding = (0, scores.shape[-1] - len(objective.counts))
    return scores / np.sqrt(np.pad(objective.counts, padding, constant_values=1))


def climb_together(
    objective: Objective, points: Array, values: Array, basis: Array, steps: int
) -> tuple[Array, Array]:
    """Takes (m, d) points uphill at once, along the k columns of `basis`."""
    points, values, k = points.copy(), values.copy(), basis.shape[1]
    batch = max(1, MOST_TERMS_HELD // 8 // ((k + 1) * objective.n_units))
    for start in range(0, len(points) * bool(k), batch):
        here, heights = points[start : start + batch], values[start : start + batch]
        for _ in range(steps):
            moves = STEP_MULTIPLES[:, None, None] * _scoring_moves(objective, here, basis)
            logs = np.abs(moves * objective.logarithmic).max(axis=2, keepdims=True)
            trials = here + moves / np.maximum(2 * logs / LONGEST_LOG_STEP, 1)
            found = objective(np.concatenate(trials)).reshape(len(trials), -1)
            better = np.flatnonzero(found.max(axis=0) > heights)
            best = found.argmax(axis=0)[better]
            here[better], heights[better] = trials[best, better], found[best, better]
    return points, values


def _scoring_moves(objective: Objective, points: Array, basis: Array) -> Array:
    offsets = score_offsets(basis)
    terms = objective.by_unit(np.concatenate(points[:, None] + offsets))
    terms = terms.reshape(len(points), len(offsets), -1)
    scores = (terms[:, 1:] - terms[:, :1]) / SCORE_STEP
    if objective.has_few_terms:  # the basis is whitened, so the slope is a Newton step
        return np.asarray(np.nan_to_num(scores.sum(axis=2), posinf=0, neginf=0) @ basis.T)
    sizes = np.linalg.norm(_by_root_count(objective, scores), axis=2, keepdims=True)
    usable = np.isfinite(sizes) & (sizes > SCORE_STEP)
    sizes = np.where(usable, sizes, 1)
    scores = np.where(usable, scores / sizes, 0)
    roots = _by_root_count(objective, scores)
    information = roots @ roots.mT + DAMPING * np.eye(basis.shape[1])
    moves = np.linalg.solve(information, scores.sum(axis=2, keepdims=True)) / sizes
    return np.asarray(moves[:, :, 0] @ basis.T)
