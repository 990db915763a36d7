"""Peaks that mirror a known one along a coordinate, as two roots of a square or a cubic do."""

import math

import numpy as np

from modelcrit.arrays import Array, IntArray
from modelcrit.inference.optimiser.objective_function import Objective, Point
from modelcrit.inference.optimiser.terrain import (
    FURTHEST_NEAR_LOG,
    SECOND_RISE,
    conditional_errors,
)

NEAREST_STEP, FURTHEST_STEP = 0.2, 300.0  # in standard errors of a single unit
LEAST_ERRORS = 2.0  # and in the whole sample's
STEP_GROWTH = 1.3  # a mirrored peak's basin begins at half its distance
CLOSER_LOOKS, PLACES_A_LOOK = 2, 9


def neighbouring_peaks(
    objective: Objective, centre: Point, coordinates: IntArray
) -> tuple[Array, Array]:
    """The other maxima on a walk outwards along each coordinate, best first, and their values."""
    if not len(coordinates):
        return centre.free[None][:0], np.empty(0)
    unit = math.sqrt(objective.n_obs)
    nearest = max(LEAST_ERRORS, NEAREST_STEP * unit)
    steps = nearest * STEP_GROWTH ** np.arange(
        math.log(FURTHEST_STEP * unit / nearest, STEP_GROWTH)
    )
    axes = np.diag(conditional_errors(centre))[coordinates]
    offsets = np.concatenate([axes, -axes])[:, None] * steps[:, None]
    within = (np.abs(offsets * objective.logarithmic) < FURTHEST_NEAR_LOG).all(axis=2)
    values = np.full(within.shape, np.nan)
    if within.any():
        values[within] = objective(centre.free + offsets[within])
    tops = (values[:, 1:-1] > values[:, :-2] + SECOND_RISE) & (values[:, 1:-1] >= values[:, 2:])
    offsets, rows = offsets[:, 1:-1][tops], np.arange(tops.sum())
    values = values[:, 1:-1][tops]
    for look in range(CLOSER_LOOKS * bool(len(rows))):  # from far down, a climb may leave the basin
        powers = np.linspace(-1, 1, PLACES_A_LOOK) * (2 / (PLACES_A_LOOK - 1)) ** look
        trials = offsets[:, None] * STEP_GROWTH ** powers[:, None]
        heights = objective(centre.free + np.concatenate(trials)).reshape(len(rows), -1)
        offsets, values = trials[rows, heights.argmax(axis=1)], heights.max(axis=1)
    order = np.argsort(-values)
    return centre.free + offsets[order], values[order]
