"""A prior's log density, without the argument checks that SciPy repeats on every call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from modelcrit.arrays import Array


def log_density_of(prior: Any) -> Callable[[Array], Any]:
    """The same values as `prior.logpdf`, for a prior whose own parameters are valid."""
    family: Any = getattr(prior, "dist", None)
    method = getattr(type(family), "logpdf", None)
    if getattr(method, "__qualname__", "") != "rv_continuous.logpdf":
        return prior.logpdf  # type: ignore[no-any-return]
    shapes, location, scale = family._parse_args(*prior.args, **prior.kwds)
    low, high = family.support(*shapes)
    log_scale = np.log(scale)

    def log_density(values: Array) -> Any:
        standard = (values - location) / scale
        if not ((low < standard) & (standard < high)).all():
            return prior.logpdf(values)
        flat = [np.broadcast_to(shape, standard.shape).ravel() for shape in shapes]
        # `_logpdf` is the method that SciPy documents for its subclasses.
        return np.reshape(family._logpdf(standard.ravel(), *flat), standard.shape) - log_scale

    return log_density
