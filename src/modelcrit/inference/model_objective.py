"""A model's log density as the plain callables that the optimiser and the sampler take."""

from functools import cache, partial

import numpy as np

from modelcrit.arrays import Array, IntArray
from modelcrit.base.distribution_objects import quantiles
from modelcrit.errors import InputError
from modelcrit.inference.optimiser.objective_function import Batched, Objective
from modelcrit.model.bounds_transform import BoundsTransform
from modelcrit.model.density import Density

# A longer array holds coefficients or effects, whose elements seldom have several peaks each.
LONGEST_SCANNED = 8
MOST_SCANNED = 40
PRIOR_TAIL = 1e-3  # the share of a prior that is left unsearched at each end


def objective_of(density: Density) -> Objective:
    evaluator, layout = density.evaluator, density.evaluator.layout
    observations, origin = evaluator.observations, density.start()
    by_bounds = isinstance(density.transform, BoundsTransform)

    def coordinates_of(values: Array) -> Array:
        return density.transform.to_free(values[:, None].repeat(layout.size, axis=1))

    @cache
    def elements() -> dict[int, int]:
        return _scanned_elements(density, origin)

    @cache
    def ranges() -> dict[int, Batched]:
        found = {j: _declared_range(density, origin, j, i) for j, i in elements().items()}
        return {j: function for j, function in found.items() if function is not None}

    def scanned() -> IntArray:
        few = density.n_free <= LONGEST_SCANNED
        return np.arange(density.n_free) if few else np.array(sorted(elements()), dtype=np.intp)

    return Objective(
        log_density=density,
        terms=None if evaluator.joint else density.terms,  # conditionals are no parts of a sum
        gradient=density.gradient if density.has_gradient else None,
        natural=density.transform.to_natural,
        origin=origin,
        informed=all(p.initial is not None or p.fixed is not None for p in layout.parameters),
        counts=evaluator.counts,
        count_units=lambda: 1 if evaluator.joint else evaluator.n_units,
        batch_size=evaluator.abilities.batch_size if evaluator.vectorized else 1,
        data=lambda: np.empty(0) if observations is None else observations.values.ravel(),
        coordinates_of=coordinates_of if by_bounds else None,
        ranges=ranges,
        scanned=scanned,
        expected_on_edge=layout.named(evaluator.guarantees.on_bound),
        refusal=partial(_nowhere_finite, density),
    )


def _scanned_elements(density: Density, origin: Array) -> dict[int, int]:
    """For each coordinate that stands for one element of a short parameter, that element."""
    layout = density.evaluator.layout
    sizes = [p.size for p in layout.parameters for _ in range(p.size)]
    if isinstance(density.transform, BoundsTransform):
        pairs = list(enumerate(np.flatnonzero(layout.free).tolist()))
    else:
        thetas = density.transform.to_natural(np.vstack([origin, origin + np.eye(len(origin))]))
        moved = thetas[1:] != thetas[0]
        pairs = [(j, int(row.argmax())) for j, row in enumerate(moved) if row.sum() == 1]
    return dict([(j, i) for j, i in pairs if sizes[i] <= LONGEST_SCANNED][:MOST_SCANNED])


def _declared_range(density: Density, origin: Array, j: int, element: int) -> Batched | None:
    """The quantile function of coordinate `j`: its prior's within its bounds, or a uniform one."""
    layout = density.evaluator.layout
    parameter = next(p for p in layout.parameters if element < layout.slices[p.name].stop)
    lower, upper = layout.lower[element], layout.upper[element]
    offset = element - layout.slices[parameter.name].start

    def from_prior(levels: Array) -> Array:
        levels = levels.clip(PRIOR_TAIL, 1 - PRIOR_TAIL)
        table = np.repeat(levels, parameter.size).reshape(-1, *parameter.shape)
        values = np.reshape(quantiles(parameter.prior, table), (len(levels), -1))[:, offset]
        margin = PRIOR_TAIL * (values[-1] - values[0]) / 100
        return values.clip(lower + margin, upper - margin)

    def in_free(values_at: Batched, levels: Array) -> Array:
        thetas = np.repeat(density.transform.to_natural(origin[None]), len(levels), axis=0)
        thetas[:, element] = values_at(levels)
        return density.transform.to_free(thetas)[:, j]

    if np.isfinite(upper - lower):
        return partial(in_free, lambda levels: lower + (upper - lower) * levels)
    return partial(in_free, from_prior) if parameter.has_prior_quantiles else None


def _nowhere_finite(density: Density, free: Array) -> InputError:
    """The error for a density that no start made finite, with what went wrong at one of them."""
    evaluator, thetas = density.evaluator, density.transform.to_natural(free[None])
    message = f"The log density of {evaluator.name} is not finite at any value that was tried."
    remedy = "Check that the model can produce these data, or give a parameter an initial= value."
    try:
        terms = evaluator.pointwise(thetas)[0]
    except (ArithmeticError, ValueError) as error:
        return InputError(f"{message} At theta = {thetas[0]} it raised {error!r}. {remedy}")
    bad = np.flatnonzero(~np.isfinite(terms))
    if not len(bad):
        return InputError(f"{message} At theta = {thetas[0]} the prior is not finite. {remedy}")
    return InputError(
        f"{message} At theta = {thetas[0]}, unit {bad[0]} has the term {terms[bad[0]]} "
        f"({len(bad):,} of {len(terms):,} are not finite), so it may lie outside the support. {remedy}"
    )
