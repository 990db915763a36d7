"""Finds a stated density that is not that of the approximate draws, as when it lacks a Jacobian.

Most approximations are normal or Student laws in the unconstrained coordinates, so a few shapes fit
their log density, and give its slope. Over a density's own draws, the slope along any flow averages
to minus the flow's divergence (Stein's identity).
"""

import math

import numpy as np

from modelcrit.arrays import Array
from modelcrit.data.draws import Draws
from modelcrit.model.evaluator import Evaluator

DRAWS_A_DIMENSION = 10  # with fewer, their covariance is too rough
SHOULDERS = 2.0, 6.0, 20.0  # degrees of freedom, of the Student laws that span the shapes
NOISE_MARGIN = 4.0  # times the misfit that a normal's own mean and covariance leave by chance
LEAST_FALL = 4.0  # in log density. A law that falls less ends at a wall, where the identity fails
MISFIT_EFFECT = 3.0  # on the mean slope, times the misfit's variance, if that is a skew
STEP = 1e-4
CERTAIN_Z = 4.5


def wrong_density(evaluator: Evaluator, draws: Draws) -> tuple[str, ...]:
    """A doubt if `log_density`, in natural units, plainly did not make the draws."""
    assert draws.log_density is not None
    layout = evaluator.layout
    if (layout.discrete & layout.free).any():
        return ()
    transform = evaluator.transform(within_prior=True)
    with np.errstate(all="ignore"):
        free = transform.to_free(draws.flat)
    size, d = free.shape
    if not (0 < DRAWS_A_DIMENSION * d <= size and np.isfinite(free).all()):
        return ()
    centre, spread = free.mean(axis=0), free.std(axis=0)
    if not spread.all():
        return ()
    whitening = np.linalg.pinv(np.linalg.qr((free - centre) / spread, mode="r") / math.sqrt(size))

    def features(points: Array) -> Array:
        scaled = (points - centre) / spread
        return np.column_stack([*_shapes(scaled, whitening), transform.log_jacobian(points)])

    here = features(free)
    jacobian = here[:, -1]
    stated = draws.log_density.ravel() + jacobian
    coefficients = np.linalg.lstsq(here, stated)[0]
    misfit, moments = (stated - here @ coefficients).var(), d * (d + 3) / 2
    if not (size * misfit < NOISE_MARGIN * (moments + 1) and np.ptp(stated) > LEAST_FALL):
        return ()
    flows = [(free - centre, d)]  # a dilation, and a shift the way that a Jacobian would tilt
    if jacobian.std() > 0:
        flows.append(((jacobian - jacobian.mean()) @ (free - centre) / size / jacobian.std(), 0))
    for flow, divergence in flows:
        slopes = (features(free + STEP * flow) - here) @ coefficients / STEP
        allowed = CERTAIN_Z * slopes.std() / math.sqrt(size) + MISFIT_EFFECT * misfit
        if abs(slopes.mean() + divergence) > allowed:
            return (
                "log_density is not the density of these draws. Give the approximation's own, in "
                "natural units: from one of unconstrained values subtract the log Jacobian, such as "
                "log(sigma) for a positive sigma.",
            )
    return ()


def _shapes(scaled: Array, whitening: Array) -> list[Array]:
    """They span the log densities of elliptical laws, and of independent symmetric coordinates."""
    shapes = [np.ones(len(scaled))]
    for squares in (np.square(scaled @ whitening).sum(axis=1, keepdims=True), np.square(scaled)):
        shapes += [squares.sum(axis=1), *(np.log1p(squares / df).sum(axis=1) for df in SHOULDERS)]
    return shapes
