"""The maximum-likelihood estimate and the posterior mode, with AIC, AICc and BIC."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike

from modelcrit.analysis.base import Analysis
from modelcrit.arrays import Array, IntArray, frozen
from modelcrit.base import blas
from modelcrit.base.arguments import probability, whole_number
from modelcrit.base.limits import Resources
from modelcrit.data import term_rules, zero_terms
from modelcrit.data.observations import Observations
from modelcrit.errors import InputError, listing, quietly, warn
from modelcrit.inference.model_objective import objective_of
from modelcrit.inference.optimise import Status, find_maximum
from modelcrit.inference.optimiser.profile import UNCUT, ProfileLimits, profile_limits
from modelcrit.inference.point_estimate import PointEstimate, describe
from modelcrit.loglik.new_data import matched, new_data
from modelcrit.loglik.repeats import repeated
from modelcrit.methods.held_out import HeldOutScore, held_out_score
from modelcrit.methods.penalised import penalised
from modelcrit.methods.predictive.dependent import DependentPlugIn
from modelcrit.methods.predictive.predictor import PlugIn
from modelcrit.methods.rmse import rmse
from modelcrit.model.density import Density
from modelcrit.model.evaluator import Evaluator
from modelcrit.model.interface import IModel
from modelcrit.model.parameter import Layout
from modelcrit.model.unscored import unscored_at
from modelcrit.model.watch import ModelWatch
from modelcrit.render.table import Table
from modelcrit.results.criterion import Criterion, total
from modelcrit.results.registry import DEFINITIONS

if TYPE_CHECKING:
    from modelcrit.distributions.model import DistributionModel
    from modelcrit.distributions.uncertainty import FittedDraws


@attrs.frozen(eq=False, repr=False, slots=False)
class Optimum(Analysis):
    """What `MaximumLikelihood` and `MaximumAPosteriori` share."""

    DEFAULT_CRITERIA: ClassVar[tuple[str, ...]] = ("aic", "aicc", "bic")
    WITH_PRIOR: ClassVar[bool]
    TITLE: ClassVar[str]

    model: IModel
    sample_size: int | None = attrs.field(default=None, kw_only=True)
    observations: Observations | None = attrs.field(default=None, kw_only=True)
    name: str = attrs.field(default="", kw_only=True)
    start: ArrayLike | Mapping[str, ArrayLike] | None = attrs.field(default=None, kw_only=True)
    evaluator: Evaluator = attrs.field(init=False)
    _watch: ModelWatch = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        evaluator = Evaluator(self.model, self.observations)
        vars(self).update(
            evaluator=evaluator,
            observations=evaluator.observations,
            name=str(self.name or evaluator.name),
            sample_size=_checked_size(self.sample_size),
            start=None if self.start is None else _checked_start(evaluator.layout, self.start),
            _watch=ModelWatch(evaluator, prior=self.WITH_PRIOR),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            {k: frozen(v) if isinstance(v, np.ndarray) else v for k, v in state.items()}
        )

    @property
    def _density(self) -> Density:
        return Density(self.evaluator, prior=self.WITH_PRIOR, jacobian=False)

    @cached_property
    def _outcome(self) -> PointEstimate:
        if reason := why_no_optimum(self.evaluator):
            raise InputError(reason)
        with self._watch.unchanged(), blas.threads_for(self.evaluator.n_units):
            density = self._density
            start = None if self.start is None else _in_free(density, np.asarray(self.start))
            start = _by_own_optimiser(density, start)
            trusted = self.evaluator.abilities.optimise is not None
            return describe(density, find_maximum(objective_of(density), start, trusted=trusted))

    @property
    def _estimate(self) -> PointEstimate:
        estimate = self._outcome
        if not estimate.exists:
            raise InputError(f"{self.name} has no estimate. {' '.join(estimate.doubts)}")
        return estimate

    @property
    def status(self) -> Status:
        """Whether the optimum is regular, on a bound or singular, or why there is none."""
        return self._outcome.status

    @cached_property
    def n_free(self) -> int:
        """The number of free dimensions, which the criteria count."""
        return self._density.n_free

    @cached_property
    def theta(self) -> Array:
        """The estimate, in natural units, fixed values included. It raises if there is none."""
        return frozen(self._estimate.theta)

    @cached_property
    def loglik(self) -> float:
        """The data log-likelihood at `theta`, with no prior."""
        return self._estimate.loglik

    @property
    def highest_loglik(self) -> float:
        """`loglik`, or where there is no maximum, the value at which the search ended."""
        return self._outcome.loglik

    @cached_property
    def covariance(self) -> Array:
        """The inverse observed information: 0 if fixed, NaN if on a bound or not identified."""
        return frozen(self._estimate.covariance)

    @cached_property
    def standard_errors(self) -> Array:
        """The square roots of the diagonal of `covariance`."""
        return frozen(np.sqrt(self.covariance.diagonal()))

    @cached_property
    def summary(self) -> Table:
        """Each parameter's estimate, standard error and 95% Wald interval, with any warnings."""
        columns = {"estimate": self.theta, "se": self.standard_errors, **self.intervals().columns}
        return Table(
            f"{self.TITLE} of {self.name}", self.evaluator.layout.names, columns, self._remarks
        )

    @property
    def _remarks(self) -> tuple[str, ...]:
        legend = self.evaluator.abilities.legend or ()
        return (*self._estimate.doubts, *self._estimate.notes, *legend, *self.evaluator.notes)

    def intervals(
        self,
        level: float = 0.95,
        method: Literal["wald", "profile"] = "wald",
        parameters: Sequence[str] | None = None,
    ) -> Table:
        """Intervals for all the parameters, or for those named.

        "wald" is the estimate plus and minus z standard errors, cut at the bounds. "profile" holds
        the values whose best fit is within z ** 2 / 2 of the maximum; it suits small samples,
        skewed likelihoods and estimates on a bound, and costs a few fits per limit.
        """
        layout, kind = self.evaluator.layout, str(method).lower()
        level = probability(level, "level")
        if kind not in ("wald", "profile"):
            raise InputError(f"There is no method {method!r}. Choose 'wald' or 'profile'.")
        _check_names(layout, [parameters] if isinstance(parameters, str) else parameters or ())
        rows = np.flatnonzero(layout.named(layout.names if parameters is None else parameters))
        doubts: list[str] = []
        if kind == "wald":
            z = NormalDist().inv_cdf((1 + level) / 2)
            ends = self.theta + np.outer([-z, z], self.standard_errors)
            ends = ends.clip(*layout.bounds(self.WITH_PRIOR))[:, rows]
        else:
            found = [self._element_limits(int(row), level) for row in rows]
            ends = np.reshape([(limits.lower, limits.upper) for limits in found], (-1, 2)).T
            doubts = [
                f"Do not trust the limits of {layout.names[row]}: {'; '.join(limits.doubts)}."
                for row, limits in zip(rows, found, strict=True)
                if limits.doubts
            ]
            for doubt in doubts:
                warn(doubt)
        columns = {"estimate": self.theta[rows], "lower": ends[0], "upper": ends[1]}
        return Table(
            f"{100 * level:g}% {kind.replace('wald', 'Wald')} intervals of {self.name}",
            [layout.names[row] for row in rows],
            {name: frozen(column) for name, column in columns.items()},
            (*doubts, *self._remarks),
        )

    def profile_limits(
        self,
        function: Callable[[Array], Array],
        level: float = 0.95,
        *,
        within: tuple[float, float] = UNCUT,
    ) -> ProfileLimits:
        """The profile-likelihood limits of a smooth function, which maps (m, p) thetas to (m,).

        Returns `lower`, `upper` and `doubts`, which is empty if the limits can be trusted. To save
        time, a side is left once it passes its end of `within`, and that limit is given as infinite.

        >>> mle = mc.MaximumLikelihood(mc.DistributionModel("normal", [1, 2, 3, 4, 5, 6]))
        >>> limits = mle.profile_limits(lambda theta: theta[:, 0] + 2 * theta[:, 1])
        >>> round(limits.lower, 1), round(limits.upper, 1), limits.doubts
        (5.2, 10.9, ())
        """
        z = NormalDist().inv_cdf((1 + probability(level, "level")) / 2)
        if (shape := np.shape(function(self.theta[None]))) != (1,):
            raise InputError(
                f"The function gave shape {shape} for one row of theta. It must map (m, p) to (m,): "
                "write theta[:, 0] for the first parameter."
            )
        with self._watch.unchanged():
            objective = objective_of(self._density)
            return profile_limits(objective, self._estimate.maximum, function, z, within)

    @cached_property
    def _profiles(self) -> dict[tuple[int, float], ProfileLimits]:
        return {}

    def _element_limits(self, row: int, level: float) -> ProfileLimits:
        if not self._estimate.jacobian[row].any():
            return ProfileLimits(self.theta[row], self.theta[row])
        if (row, level) not in self._profiles:
            self._profiles[row, level] = self.profile_limits(lambda thetas: thetas[:, row], level)
        return self._profiles[row, level]

    def _fitted(self, model: "DistributionModel") -> "FittedDraws":
        from modelcrit.distributions.profiled import FittedProfile

        return FittedProfile(model, self)

    @cached_property
    def _unscored(self) -> IntArray:
        with self._watch.unchanged():
            return unscored_at(self.evaluator, self.theta)

    def score(self, model: IModel) -> HeldOutScore:
        """Returns the log-likelihood of new data at the estimate. `model` is this one, on those data.

        >>> fit = mc.MaximumLikelihood(mc.DistributionModel("exponential", [0.5, 1, 1.5]))
        >>> round(fit.score(mc.DistributionModel("exponential", [2, 3])).elpd, 3)
        -5.0
        """
        match, theta = matched(self.evaluator, model), self.theta
        with self._watch.unchanged():
            new = new_data(self.evaluator, theta[None], *match)
        prior = self.evaluator.prior_name if self.WITH_PRIOR else ""
        doubts, quiet = tuple(self._estimate.doubts), Resources(progress=False)
        return held_out_score(new, quiet, doubts, model=self.name, prior=prior).announced()

    def _predictor(self) -> PlugIn:
        return (DependentPlugIn if self.evaluator.dependent else PlugIn)(
            repeated(self.evaluator),
            self._watch,
            self.theta,
            name=self.name,
            n_free=self.n_free,
            doubts=tuple(self._estimate.doubts),
        )

    def _criterion(self, name: str) -> Criterion:
        evaluator, guarantees = self.evaluator, self.evaluator.guarantees
        reason = guarantees.withheld.get(name)
        must_count = DEFINITIONS[name].needs_units and self.sample_size is None
        if not reason and must_count and "units" in guarantees.withheld:
            reason = term_rules.uncounted(guarantees.withheld["units"])
        if not reason and not self._outcome.exists:
            reason = " ".join(self._outcome.doubts)
        if not reason and must_count and evaluator.sample_size == 1:  # known by now
            reason = term_rules.uncounted(term_rules.ONE_TERM)
        fields: dict[str, Any] = {
            "model": self.name,
            "prior": evaluator.prior_name if self.WITH_PRIOR else "",
            "n_obs": evaluator.n_units or 0,
            "observations": self.observations,
        }
        if reason:
            return Criterion(name=name, **fields).withheld(reason)
        estimate = self._estimate
        notes = [*estimate.notes, *evaluator.notes]
        if self.WITH_PRIOR and not guarantees.flat_prior:
            notes.append(
                "This is at the posterior mode under a prior that is not known to be flat, so it is "
                "not the classical criterion; MaximumLikelihood gives that."
            )
        unscored = self._unscored
        zeros = zero_terms.findings(unscored, self.observations)
        size = self.sample_size or max(
            (evaluator.sample_size or 0) - int(total(unscored, evaluator.counts)), 1
        )
        fields["doubts"] = (*zeros["doubts"], *estimate.doubts)
        fields |= {"notes": (*zeros["notes"], *notes), "unscored": unscored}
        return penalised(name, self.loglik, self.n_free, size, **fields).announced()

    @cached_property
    def aic(self) -> Criterion:
        """Akaike's criterion, -2 loglik + 2 n_free; lower is better."""
        return self._criterion("aic")

    @cached_property
    def aicc(self) -> Criterion:
        """AIC corrected for a small sample; lower is better."""
        return self._criterion("aicc")

    @cached_property
    def bic(self) -> Criterion:
        """Schwarz's criterion, -2 loglik + n_free log(sample size); lower is better."""
        return self._criterion("bic")

    @cached_property
    def rmse(self) -> Criterion:
        """For a `DistributionModel`: how far the values lie from its quantiles; lower is better."""
        with quietly():
            aic = self._criterion("aic")
        return rmse(aic, lambda: self.as_distribution(self.name).residuals()).announced()


class MaximumLikelihood(Optimum):
    """The best regular maximum of the data log-likelihood. Priors play no part.

    Args:
        model: Any `IModel` whose free parameters are continuous.
        sample_size: The n of BIC and AICc, if it is not the number of observations.
        observations: The data, for a model that does not declare them.
        name: For reports. The default is the model's.
        start: A first guess in natural units: all of `theta`, or some parameters by name.

    >>> fit = mc.MaximumLikelihood(mc.DistributionModel("exponential", [1, 2, 3]))
    >>> fit.theta.round(3), fit.standard_errors.round(3)
    (array([0.5]), array([0.289]))
    """

    WITH_PRIOR, TITLE = False, "Maximum likelihood estimate"


class MaximumAPosteriori(Optimum):
    """The posterior mode in natural units, with the arguments and results of `MaximumLikelihood`.

    The covariance and intervals are those of prior times likelihood. The criteria use the data
    term alone.

    >>> model = mc.DistributionModel("exponential", [1, 2, 3], prior={"rate": stats.expon()})
    >>> mc.MaximumAPosteriori(model).theta.round(3)
    array([0.429])
    """

    WITH_PRIOR, TITLE = True, "Posterior mode"


def why_no_optimum(evaluator: Evaluator) -> str | None:
    """Why a model cannot be optimised at all, if it cannot."""
    layout = evaluator.layout
    discrete = [layout.names[i] for i in np.flatnonzero(layout.discrete & layout.free)]
    refusal = (
        f"{evaluator.name} has discrete parameters ({listing(discrete)}), so it has no optimum that "
        "AIC or BIC could use. Sum them out or fix them, or use WAIC or LOOIC."
    )
    return evaluator.guarantees.withheld.get("optimum") or (refusal if discrete else None)


def _checked_size(size: Any) -> int | None:
    return None if size is None else whole_number(size, "sample_size", 1)


def _check_names(layout: Layout, names: Any) -> None:
    if unknown := [
        name for name in names if name not in layout.slices and name not in layout.names
    ]:
        raise InputError(
            f"There is no parameter {unknown[0]!r}; there are {listing(list(layout.slices))}."
        )


def _checked_start(layout: Layout, start: Any) -> Array:
    """All of theta, with NaN where there is no guess."""
    theta, by_name = np.full(layout.size, np.nan), hasattr(start, "items")
    if by_name:
        _check_names(layout, start.keys())
    parts = [(layout.named(k), v) for k, v in start.items()] if by_name else [(theta != 0, start)]
    for where, given in parts:
        try:
            values = np.ravel(np.asarray(given, dtype=float))
            theta[where] = values if by_name else values.reshape(layout.size)
        except TypeError, ValueError:
            values = np.array([np.nan])
        if not np.isfinite(values).all():
            raise InputError(
                f"start has {given!r}, where {where.sum()} finite numbers are needed. Give all of "
                "theta, fixed values included, or a mapping from names to values."
            )
    outside = np.flatnonzero((theta < layout.lower) | (theta > layout.upper))
    if len(outside):
        raise InputError(
            f"start has {layout.names[outside[0]]} = {theta[outside[0]]:g}. Give a value within its bounds."
        )
    return frozen(theta)


def _by_own_optimiser(density: Density, start: Array | None) -> Array | None:
    """Where the model's own optimiser gets to from `start`, if it has one and gets anywhere."""
    evaluator = density.evaluator
    if evaluator.abilities.optimise is None:
        return start
    theta = None if start is None else density.transform.to_natural(start[None])[0]
    with evaluator.lock:
        found = evaluator.abilities.optimise(theta, with_prior=density.prior)
    if found is None:
        return start
    end = _in_free(density, found)
    return end if start is None or np.diff(density(np.array([start, end])))[0] >= 0 else start


def _in_free(density: Density, theta: Array) -> Array:
    """The usual start, with the coordinates that `theta` gives instead."""
    usual, transform = density.start(), density.transform
    with np.errstate(all="ignore"):
        filled = np.where(np.isnan(theta), transform.to_natural(usual[None]), theta)
        free = transform.to_free(filled)[0]
    return np.where(np.isfinite(free), free, usual)
