"""Parameters, and how they lie in the flat vector `theta`."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from modelcrit.arrays import Array, BoolArray
from modelcrit.base.distribution_objects import quantiles
from modelcrit.errors import InputError, listing
from modelcrit.model.prior_density import is_from_scipy, log_density_of, log_mass_within

LARGEST = sys.float_info.max
# SciPy's laws on a simplex or a cone. They take several points along the last axis, not the first.
_CONSTRAINED = ("dirichlet_frozen", "wishart_frozen", "invwishart_frozen")


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    lengths = np.atleast_1d(shape)
    if lengths.dtype.kind not in "iuf" or (lengths < 0).any() or (lengths % 1).any():
        raise InputError(f"A parameter's shape is {shape!r}. Give whole numbers, as in shape=3.")
    return tuple(int(length) for length in lengths)


@attrs.frozen(eq=False)
class Parameter:
    """A named scalar or array that a model estimates.

    Attributes:
        name: Shown in summaries; an array's elements are `name[0]`, `name[1]`, ...
        lower, upper: Bounds, for all elements or one each. None means unbounded.
        prior: A SciPy distribution, frozen (`stats.norm(0, 1)`) or new style (`stats.Normal()`).
            A multivariate one is the joint prior of an array. None means flat within the bounds.
            A prior that the bounds cut, or that is flat between two, is scaled to integrate to 1.
        initial: A start for the optimiser and the sampler. Rarely needed.
        fixed: The value to hold it at. It stays in `theta` but is not counted as a parameter.
        shape: The shape of an array, which lies in `theta` in C order.
        discrete: It takes whole values. Such a model needs its own draws or sampler.

    >>> mc.Parameter("beta", shape=2, prior=stats.norm(0, 1)).names
    ['beta[0]', 'beta[1]']
    """

    name: str
    lower: ArrayLike | None = attrs.field(default=None, kw_only=True)
    upper: ArrayLike | None = attrs.field(default=None, kw_only=True)
    prior: Any = attrs.field(default=None, kw_only=True)
    initial: ArrayLike | None = attrs.field(default=None, kw_only=True)
    fixed: ArrayLike | None = attrs.field(default=None, kw_only=True)
    shape: tuple[int, ...] = attrs.field(default=(), converter=_as_shape, kw_only=True)
    discrete: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"A parameter's name must be text, not {self.name!r}.")
        if isinstance(self.fixed, bool | np.bool_):
            self._refuse(f"has fixed={self.fixed}. Give the value to hold it at, as in fixed=4.0.")
        if self.prior is not None:
            self._check_prior()
        lower, upper = self.bounds()
        if not (lower < upper).all():
            self._refuse(
                f"has lower={self.lower} and upper={self.upper}. Put lower below upper, or hold it "
                "constant with fixed=."
            )
        for field in ("initial", "fixed"):
            given, value = getattr(self, field), self.flat(field)
            inside = np.isfinite(value) & (lower <= value) & (value <= upper)
            if given is not None and not inside.all():
                self._refuse(f"has {field}={given}. Give a finite value within its bounds.")

    def _refuse(self, problem: str) -> None:
        raise InputError(f"Parameter {self.name!r} {problem}")

    def _check_prior(self) -> None:
        density = "logpmf" if self.discrete else "logpdf"
        unfrozen = isinstance(self.prior, type) or hasattr(self.prior, "freeze")
        if unfrozen or not hasattr(self.prior, density):
            self._refuse(
                f"has the prior {self.prior!r}. Give a SciPy distribution with its parameters set "
                f"and a {density}, such as stats.norm(0, 10); for any other, override log_prior."
            )
        lower, upper = self.bounds(within_prior=True)
        if not (lower < upper).all() and (np.less(*self.bounds())).all():
            self._refuse(
                "has a prior with no mass within its bounds. Check the bounds and the prior's own "
                "parameters."
            )

    @property
    def size(self) -> int:
        """How many places it takes in `theta`."""
        return math.prod(self.shape)

    @property
    def names(self) -> list[str]:
        """The name of each element."""
        if not self.shape:
            return [self.name]
        return [f"{self.name}[{', '.join(map(str, index))}]" for index in np.ndindex(self.shape)]

    def flat(self, field: str, default: float = np.nan) -> Array:
        """One of the numeric fields, with a value for each element."""
        value = getattr(self, field)
        return self._spread(default if value is None else value, field)

    def _spread(self, value: ArrayLike, what: str) -> Array:
        try:
            values = np.asarray(value, dtype=float)
            if not values.ndim:  # the usual case, for which broadcast_to is slow
                return values.repeat(self.size)
            return np.broadcast_to(values, self.shape).ravel()
        except TypeError, ValueError:
            raise InputError(
                f"Parameter {self.name!r} has shape {self.shape}, which its {what} ({value!r}) "
                "does not fit. Give one number, or one for each element."
            ) from None

    def bounds(self, within_prior: bool = False) -> tuple[Array, Array]:
        """Each element's bounds, narrowed on request to where the prior has mass."""
        lower, upper = self.flat("lower", -np.inf), self.flat("upper", np.inf)
        if within_prior and hasattr(self.prior, "support"):
            low, high = (self._spread(end, "prior") for end in self.prior.support())
            return np.maximum(lower, low), np.minimum(upper, high)
        return lower, upper

    def guess(self) -> Array:
        """A plausible value for each element, or NaN where nothing suggests one."""
        if self.initial is None and self.has_prior_quantiles:
            return self._spread(quantiles(self.prior, 0.5), "prior")
        return self.flat("initial")

    @property
    def has_prior_quantiles(self) -> bool:
        """Whether its prior is a law for each element that has quantiles, as no joint law does."""
        return hasattr(self.prior, "ppf") or hasattr(self.prior, "icdf")

    @property
    def has_constrained_prior(self) -> bool:
        """Whether it is free, and its prior lies on a simplex or on covariance matrices."""
        return self.fixed is None and type(self.prior).__name__ in _CONSTRAINED

    @property
    def has_proper_prior(self) -> bool:
        """Whether its prior is known to integrate to a finite number."""
        if self.fixed is not None or is_from_scipy(self.prior) or hasattr(self.prior, "cdf"):
            return True
        return self.prior is None and bool(np.isfinite(self.bounds()).all())

    @property
    def why_not_normalised(self) -> str | None:
        """Why `log_prior` is not known to integrate to 1 within the bounds, if it is not."""
        subject = f"The prior of {self.name}"
        if self.fixed is not None or (self.prior is None and self.has_proper_prior):
            return None
        if self.prior is None:
            return f"{subject} is flat with an open end, so it is improper. Give it a proper one."
        if not is_from_scipy(self.prior):
            return (
                f"{subject} is not a SciPy distribution but your own, so its constant is not known. "
                "If it integrates to 1 within its bounds, say so in the model's guarantees."
            )
        if np.isnan(_log_mass(self)):
            return f"{subject} is cut by its bounds, and the mass that is left is not known."
        return None

    def log_prior(self, values: Array) -> Array:
        """The joint log prior of its elements, which lie along the last axis."""
        log_mass = 0.0 if math.isnan(known := _log_mass(self)) else known
        if self.prior is None or self.fixed is not None:
            return np.zeros(values.shape[:-1]) - log_mass
        density = self.prior.logpmf if self.discrete else _log_density(self)
        batch = values.shape[:-1]
        points = values.reshape(batch + self.shape)
        if self.has_constrained_prior:
            points = np.moveaxis(values.reshape(-1, *self.shape), 0, -1)
        terms = np.asarray(density(points), dtype=float)
        total: Array = terms.reshape(*batch, -1).sum(axis=-1) - log_mass
        return total


@lru_cache(maxsize=256)
def _log_density(parameter: Parameter) -> Callable[[Array], Any]:
    return log_density_of(parameter.prior)


@lru_cache(maxsize=1024)
def _log_mass(parameter: Parameter) -> float:
    """The log of its prior's mass within its bounds; NaN if that is not known."""
    prior, (lower, upper) = parameter.prior, parameter.bounds()
    if parameter.fixed is not None:
        return 0.0
    if prior is None or (is_from_scipy(prior) and parameter.has_prior_quantiles):
        if prior is not None:
            low, high = (parameter._spread(end, "prior") for end in prior.support())
            if ((lower <= low) & (high <= upper)).all():
                return 0.0
        ends = lower.reshape(parameter.shape), upper.reshape(parameter.shape)
        total = float(log_mass_within(prior, *ends, parameter.discrete).sum())
        return total if math.isfinite(total) else math.nan
    least, most = (0, 1) if type(prior).__name__ == "dirichlet_frozen" else (-np.inf, np.inf)
    return 0.0 if ((lower <= least) & (most <= upper)).all() else math.nan


class Layout:
    """A model's parameters, element by element, in the order of `theta`."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        valid = isinstance(parameters, Sequence) and all(
            isinstance(parameter, Parameter) for parameter in parameters
        )
        if not valid:
            raise InputError(
                f"A model's parameters must be a sequence of Parameter, not {parameters!r}. For a "
                'single one, mind the comma: parameters = (mc.Parameter("mu"),).'
            )
        repeated = [name for name, n in Counter(p.name for p in parameters).items() if n > 1]
        if repeated:
            raise InputError(f"More than one parameter is named {listing(repeated)}. Rename one.")
        self.parameters = tuple(parameters)
        ends = list(accumulate((p.size for p in parameters), initial=0))
        self.slices = {p.name: slice(ends[i], ends[i + 1]) for i, p in enumerate(parameters)}
        self.size: int = ends[-1]
        self.names = tuple(name for p in parameters for name in p.names)
        self.lower, self.upper = self._joined_bounds(within_prior=False)
        self.lower.flags.writeable = self.upper.flags.writeable = False
        self._least, self._most = np.fmax(self.lower, -LARGEST), np.fmin(self.upper, LARGEST)
        self.fixed_values = _join([p.flat("fixed") for p in parameters])
        self.free: BoolArray = np.isnan(self.fixed_values)
        self.discrete: BoolArray = _join([np.full(p.size, p.discrete) for p in parameters]) > 0

    def bounds(self, within_prior: bool = False) -> tuple[Array, Array]:
        return self._joined_bounds(True) if within_prior else (self.lower, self.upper)

    def _joined_bounds(self, within_prior: bool) -> tuple[Array, Array]:
        pairs = [p.bounds(within_prior) for p in self.parameters]
        return _join([low for low, _ in pairs]), _join([high for _, high in pairs])

    def guess(self) -> Array:
        """Fixed values, initial values or prior medians; NaN where there is none."""
        return np.where(self.free, _join([p.guess() for p in self.parameters]), self.fixed_values)

    def contains(self, theta: Array) -> BoolArray:
        """Whether each row is finite and within the bounds."""
        return np.asarray(((self._least <= theta) & (theta <= self._most)).all(axis=-1))

    def named(self, names: str | Iterable[str]) -> BoolArray:
        """Each element that is named, by itself or with its whole array."""
        wanted = {names} if isinstance(names, str) else set(names)
        chosen = np.array([name in wanted for name in self.names], dtype=bool)
        for name in wanted & self.slices.keys():
            chosen[self.slices[name]] = True
        return chosen

    def log_prior(self, theta: Array) -> Array:
        """The sum of the parameters' own log priors; -inf outside the bounds."""
        total = np.where(self.contains(theta), 0.0, -np.inf)
        for parameter in self.parameters:
            if parameter.prior is not None or _log_mass(parameter):
                total = total + parameter.log_prior(theta[..., self.slices[parameter.name]])
        return total


def _join(parts: Sequence[Array]) -> Array:
    return np.concatenate([np.empty(0), *parts])
