"""Undoes what Bambi does to a trace after sampling, so that it fits the PyMC model again."""

from typing import Any

import numpy as np

from modelcrit.arrays import Array
from modelcrit_pymc.evaluation.program import Program
from modelcrit_pymc.snapshot import Snapshot, Unknown


def is_bambi(model: Any) -> bool:
    return any(cls.__module__.startswith("bambi.") for cls in type(model).__mro__)


def edited_by_bambi(posterior: Any) -> bool:
    return bool(posterior.attrs.get("modeling_interface") == "bambi")


def effect_name(unknown: Unknown) -> str:
    """Bambi keeps `effect` = `effect_offset` * scale, and by default drops the offset."""
    return unknown.name.removesuffix("_offset")


def offsets(
    snapshot: Snapshot, unknown: Unknown, effects: Array, earlier: dict[Unknown, Array]
) -> Array:
    """The dropped draws of `unknown`, from those of its effects and of the earlier unknowns."""
    inputs = [u.value for u in (*earlier, unknown)]
    program = Program(
        inputs, snapshot.closed([snapshot.variable(effect_name(unknown))]), stabilise=False
    )
    scales: Array = program(*earlier.values(), np.ones_like(effects))[0]
    return effects / scales


def centre_intercepts(model: Any, draws: dict[Unknown, Array]) -> None:
    """Bambi samples with centred predictors, then reports the intercept for the original ones."""
    by_name = {unknown.name: unknown for unknown in draws}
    for component in model.backend.distributional_components.values():
        design, terms = component.design_matrix_without_intercept, component.component
        if design is None:
            continue
        intercept, *slopes = (
            by_name[term.alias or term.name]
            for term in (terms.intercept_term, *terms.common_terms.values())
        )
        rows, responses = len(draws[intercept]), intercept.initial.size
        stacked = np.concatenate([draws[s].reshape(rows, -1, responses) for s in slopes], axis=1)
        draws[intercept] = draws[intercept] + (design.mean(axis=0) @ stacked).reshape(
            draws[intercept].shape
        )
