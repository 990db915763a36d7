"""Makes a family of any univariate `scipy.stats` distribution."""

from typing import Any

import numpy as np
from scipy import integrate, stats

from modelcrit.arrays import Array
from modelcrit.distributions import maps
from modelcrit.distributions.family import Family, Fixed, Slot
from modelcrit.distributions.laws import Law
from modelcrit.distributions.special import Values, patched
from modelcrit.distributions.starts import matching_quantiles

# The distributions that SciPy also offers as classes.
CLASSES = {"Normal": "norm", "Logistic": "logistic", "Uniform": "uniform", "Binomial": "binom"}


def from_scipy(given: Any) -> Family | None:
    """None if `given` is neither an unfrozen distribution nor the name of one."""
    if isinstance(given, type) and given.__module__.startswith("scipy.stats"):
        given = CLASSES.get(given.__name__)
    source = getattr(stats, given, None) if isinstance(given, str) else given
    if not isinstance(source, stats.rv_continuous | stats.rv_discrete):
        return None
    shapes, name = _shapes(source), f"scipy.stats.{source.name}"
    law = Law(
        source.logpdf if isinstance(source, stats.rv_continuous) else source.logpmf,
        lambda upper, x, *theta: _log_tail(source, upper, x, *theta),
        lambda below, above, *theta: patched(
            source.ppf(below, *theta), above < 1e-3, source.isf, above, *theta
        ),
    )
    names = [slot.name for slot in shapes]
    if isinstance(source, stats.rv_discrete):
        call = f"{source.name}({', '.join(names)})"
        return Family(
            name, shapes, law, _count_starts, call, "integer", True, collapses=False, source=source
        )
    return Family(
        name,
        (Slot("location", -np.inf), Slot("scale"), *shapes),
        maps.through(law, maps.LINEAR, 2),
        matching_quantiles(*(_grid(slot, len(shapes)) for slot in shapes)),
        f"{source.name}({', '.join([*names, 'location', 'scale'])})",
        moving=True,
        source=source,
    )


def _shapes(source: Any) -> tuple[Slot, ...]:
    if not hasattr(
        source, "_shape_info"
    ):  # a user's subclass, whose shapes SciPy takes as positive
        return tuple(Slot(name) for name in (source.shapes or "").replace(",", " ").split())
    return tuple(
        Slot(shape.name, *map(float, shape.endpoints), whole=shape.integrality)
        for shape in source._shape_info()
    )


def _grid(slot: Slot, n_shapes: int) -> Any:
    """Values spread over a shape's range, fewer for each when there are several shapes."""
    steps = np.array([0.3, 0.7, 1.5, 3, 8, 25] if n_shapes < 3 else [0.6, 1.7, 5])
    if np.isfinite([slot.lower, slot.upper]).all():
        return slot.lower + (slot.upper - slot.lower) * steps / (2 + steps)
    if np.isfinite([slot.lower, slot.upper]).any():
        return slot.lower + steps if np.isfinite(slot.lower) else slot.upper - steps
    return np.concatenate([-steps[::-1], steps]) / 4


def _count_starts(family: Family, x: Array, fixed: Fixed) -> Any:
    """Shapes on their usual grids, and at the size of the data and its reciprocal."""
    size = np.abs(x).mean() + 0.5
    grids = [
        [fixed[slot.name]]
        if slot.name in fixed
        else [*_grid(slot, len(family.slots)), size, 1 / (1 + size)]
        for slot in family.slots
    ]
    return [axis.ravel() for axis in np.meshgrid(*grids)]


def _log_tail(source: Any, upper: bool, z: Values, *shapes: Values) -> Values:
    """SciPy's value, or the integral of the density where that has cancelled or underflowed."""
    values = np.asarray((source.logsf if upper else source.logcdf)(z, *shapes), dtype=float)
    if isinstance(source, stats.rv_discrete):
        return values
    subtracts = upper and type(source)._sf is stats.rv_continuous._sf
    lost = values < -16 if subtracts else values == -np.inf

    def integrated(values: Array, z: Array, *shapes: Array) -> Values:
        low, high = source.support(*shapes)
        ends = (z, high) if upper else (low, z)
        inside = (low < z) & (z < high) & np.isfinite(source.logpdf(z, *shapes))
        return patched(values, inside, from_density, values, *ends, *shapes)

    def from_density(values: Array, start: Array, stop: Array, *shapes: Array) -> Values:
        def logpdf(z: Array, *shapes: Array) -> Values:
            return np.fmax(source.logpdf(z, *shapes), -1e300)  # tanhsinh takes -inf for a pole

        found = integrate.tanhsinh(logpdf, start, stop, args=shapes, log=True, maxlevel=7)
        return np.where(found.error < found.integral - 10, found.integral.real, values)

    return patched(values, lost, integrated, values, z, *shapes)
