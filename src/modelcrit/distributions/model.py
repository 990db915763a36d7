"""`DistributionModel`: one family of distributions for a record of independent values."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from modelcrit.arrays import Array, BoolArray, IntArray
from modelcrit.base.arguments import flag
from modelcrit.data.draws import Draws
from modelcrit.data.kinds import Kind
from modelcrit.distributions.coordinates import coordinates
from modelcrit.distributions.families.catalogue import find_family
from modelcrit.distributions.families.family import Family
from modelcrit.distributions.families.special import Formula
from modelcrit.distributions.families.zeros import with_zero_mass
from modelcrit.distributions.initial import check_fixed, check_threshold, rough_estimate
from modelcrit.distributions.likelihood import (
    Likelihood,
    as_records,
    as_scored,
    check_records,
    tied_records,
)
from modelcrit.distributions.priors.certify import certify, refusals
from modelcrit.distributions.priors.choice import OWN, Prior, choose_prior
from modelcrit.distributions.priors.conjugate import Times
from modelcrit.distributions.priors.record_facts import RecordFacts
from modelcrit.distributions.priors.within_limits import log_mass_within_limits
from modelcrit.distributions.regression import Designs, WhitenedCoefficients, read_regression
from modelcrit.distributions.unit_distributions import unit_outcomes
from modelcrit.errors import InputError, listing
from modelcrit.model.abilities import Guarantees, Transform
from modelcrit.model.evaluator import BATCH_TERMS
from modelcrit.model.interface import IModel
from modelcrit.model.parameter import Layout, Parameter

UNCERTAIN_BATCH, REGRESSION_BATCH = 1024, 4


class DistributionModel(IModel):
    """Independent values from one distribution, observed exactly or in part.

    Args:
        family: A name such as "weibull" or "gev", or a `scipy.stats` distribution.
        data: `Observations` with records of any kind, or anything that they accept as values.
        prior: "reference", "jeffreys", "mdi" or another objective prior; "weak"; "flat"; SciPy
            distributions by parameter name; a multivariate one; or a joint log density that takes
            arrays by parameter name. The default is "reference" where the family has it and the
            data certify it, and otherwise "weak".
        fixed: Values at which to hold parameters, by name.
        quantile_prior: Densities of quantiles, by probability of not being exceeded. They
            multiply `prior`.
        covariates: By parameter, an array, data frame or mapping of columns with a row for each
            unit. The parameter, or its log or logit if it is bounded, is linear in them.
        zero_mass: Adds a last parameter, the probability of exactly 0, to a continuous family.
        name: For reports. The default is the family's.

    >>> model = mc.DistributionModel("exponential", [1, 2, 3])
    >>> mc.MaximumLikelihood(model).theta.round(3)
    array([0.5])
    >>> trend = mc.DistributionModel("normal", [1, 4, 5, 8], covariates={"location": {"t": range(4)}})
    >>> round(mc.MaximumLikelihood(trend).summary["location[t]"].estimate, 3)
    2.2
    """

    vectorized = True
    thread_safe = True
    immutable = True

    def __init__(
        self,
        family: Any,
        data: Any,
        *,
        prior: Any = None,
        fixed: Mapping[str, float] | None = None,
        quantile_prior: Mapping[float, Any] | None = None,
        covariates: Mapping[str, Any] | None = None,
        zero_mass: bool = False,
        name: str | None = None,
    ) -> None:
        self.family = family = _chosen_family(family, flag(zero_mass, "zero_mass"))
        self.name = str(name or family.name)
        records = as_records(data)
        check_records(family, records)
        self.observations = as_scored(family, records)
        regression, self._designs = read_regression(
            family, {} if covariates is None else covariates, records
        )
        self.regression = regression if regression.predictors else None
        self.fixed = check_fixed(attrs.evolve(family, slots=regression.slots), fixed)
        check_threshold(family, records, self.fixed)
        # The prior comes from the full data, and every subset keeps it.
        blank = Prior(
            family, self.fixed, rough_estimate(family, records, self.fixed), self.regression
        )
        self._prior = choose_prior(blank, prior, quantile_prior, self._facts)
        self._parameters = self._prior.parameters()
        self._refusals = refusals(self._prior, records)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_likelihood", "_facts", "_designs_by_kind", "guarantees")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __repr__(self) -> str:
        held = f", fixed={self.fixed}" * bool(self.fixed)
        return f"DistributionModel({self.name!r}, {self.observations}, prior={self.prior_name!r}{held})"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._parameters

    @property
    def batch_size(self) -> int | None:
        """Each uncertain record has a cost per call, as does reading a long table of covariates."""
        if self.observations.errors is not None:
            return UNCERTAIN_BATCH
        long = len(self.observations) * REGRESSION_BATCH > BATCH_TERMS
        return REGRESSION_BATCH if self.regression and long else None

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.family, self.observations, by_unit=self.regression is not None)

    @cached_property
    def _facts(self) -> RecordFacts:
        return RecordFacts(self.family, self.observations)

    def _batch(self, theta: ArrayLike) -> Array:
        values = np.asarray(theta, dtype=float)
        if values.shape[-1:] != (len(self._parameters),):
            raise InputError(
                f"theta has shape {values.shape}. Give {', '.join(self._prior.names)} along the last "
                "axis, fixed values included."
            )
        return values

    def pointwise_data_loglik(self, theta: Array, /) -> Array:
        """Each record's log density or log probability: (..., p) to (..., n)."""
        values = self._batch(theta)
        rows = values.reshape(-1, values.shape[-1])
        terms = self._varying_terms(rows) if self.regression else self._likelihood(rows)
        return terms.reshape(*values.shape[:-1], terms.shape[1])

    def _varying_terms(self, thetas: Array) -> Array:
        assert self.regression is not None
        valid = self._layout.contains(thetas)
        if not valid.all():
            terms = np.full((len(thetas), len(self.observations)), -np.inf)
            terms[valid] = self._varying_terms(thetas[valid])
            return terms
        with np.errstate(all="ignore"):
            columns = self.regression.columns(thetas, self._designs_by_kind)
        return self._likelihood.at(columns, self.regression.beyond_limits(columns))

    @cached_property
    def _designs_by_kind(self) -> Designs:
        order = self._likelihood.order
        return {name: design.take(order, axis=1) for name, design in self._designs.items()}

    @property
    def log_prior(self) -> Any:
        """The log prior of `theta`, up to a constant."""
        # The inherited method tells analyses that they may keep within each prior's support.
        return super().log_prior if self._prior.separable else self._joint_log_prior

    @property
    def log_prior_mass(self) -> Callable[[], float] | None:
        """For the evidence, where the limits of a shape that has covariates cut the prior."""
        if self.regression and self.regression.limited and self._prior.own:
            return partial(log_mass_within_limits, self._prior, self._designs)
        return None

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self._parameters)

    def _joint_log_prior(self, theta: Array, /) -> Any:
        values = self._batch(theta)
        rows = values.reshape(-1, values.shape[-1])
        with np.errstate(all="ignore"):
            total = self._layout.log_prior(rows)
            if (inside := total > -np.inf).any():
                total[inside] += self._prior.joint_term(rows[inside])
        return total.reshape(values.shape[:-1])[()]

    @property
    def transform(self) -> Transform | None:
        if self.regression:
            scale = dict(zip(self.family.names, self._prior.rough, strict=True)).get("scale", 1.0)
            return WhitenedCoefficients(self.regression, self._layout, scale)
        if self.fixed or self.family.nonzero:
            return None
        return coordinates(self.family, bool(self._prior.own))

    def subset(self, index: IntArray, /) -> Self:
        """The same model, with the prior of the full data, on these units."""
        part = copy.copy(self)
        part.observations = self.observations.subset(index)
        part._designs = {name: design[:, index] for name, design in self._designs.items()}
        return part

    def ties(self) -> IntArray | None:
        """Numbers the distinct records, if scoring each once would save much."""
        return None if self.regression else tied_records(self.observations)

    def repeated(self) -> Self:
        """The same model, with each copy of a counted row as a unit."""
        copies = self.subset(self.observations.row_of_copy)
        copies.observations = self.observations.repeated()
        return copies

    @cached_property
    def guarantees(self) -> Guarantees:
        """What these data certify under this prior."""
        with np.errstate(all="ignore"):
            claims = certify(self._prior, self.observations, self._facts)
        return attrs.evolve(claims, withheld={**claims.withheld, **self._refusals})

    def proper_without_groups(self, group: IntArray, /) -> BoolArray:
        """Whether the posterior is certified proper without each group of units."""
        if (route := self._prior.route) is None:
            return np.full(group.max() + 1, bool(self.guarantees.proper_prior))
        with np.errstate(all="ignore"):
            proper = route.certifies(RecordFacts(self.family, self.observations, group))
        return np.asarray(proper[:-1] & proper[-1])

    def sample(
        self, *, seed: int, chains: int, draws: int, held_out: IntArray | None = None
    ) -> Draws | None:
        """Exact, independent draws where the posterior is conjugate, and otherwise None."""
        route = self._prior.route
        if route is None or route.exact is None or self._prior.on_quantiles or self.family.nonzero:
            return None
        model = self
        if held_out is not None:
            model = self.subset(np.delete(np.arange(len(self.observations)), held_out))
        x, kind = model.observations.values, model.observations.kind
        if (kind > Kind.RIGHT_CENSORED).any() or not model.guarantees.proper_posterior:
            return None
        rng, exact = np.random.default_rng(seed), kind == Kind.EXACT
        if model._facts.truncated:  # only a memoryless route is certified then
            x = x - np.maximum(model.observations.entry, 0)  # type: ignore[arg-type]
        times = (Times.of(x[which], model.observations.copies[which]) for which in (exact, ~exact))
        columns = route.exact(rng, (chains, draws), *times)
        return None if columns is None else Draws(np.stack(columns, axis=-1), independent=True)

    @property
    def prior_name(self) -> str:
        return self._prior.name + " with a quantile prior" * bool(self._prior.on_quantiles)

    @property
    def has_own_prior(self) -> bool:
        """Whether the user gave a prior that says something, for a parameter or a quantile."""
        return self._prior.name == OWN or bool(self._prior.on_quantiles)

    @property
    def legend(self) -> tuple[str, ...]:
        """What the parameters mean, and SciPy's equivalent."""
        family = self.family
        lines = [f"In {family.name}, {family.meaning}."] * bool(family.meaning)
        lines += [f"SciPy's equivalent is {family.scipy}."] * bool(family.scipy)
        if family.nonzero:
            lines.append("zero_mass is the probability of 0; the rest describe the other values.")
        return (*lines, *map(str, self.regression.predictors.values() if self.regression else ()))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Any weak prior in full."""
        weak = {name: str(prior) for name, prior in self._prior.weak.items()}
        for name in self._prior.conditional:
            at_means = f"{weak[name]} at the covariates' means"
            weak[name] = at_means if self.regression else "lognormal given the shape"
        if not weak:
            return ()
        notes = [f"Weak prior, for Bayesian fits: {'; '.join(map(' '.join, weak.items()))}."]
        kinds = self.observations.kind
        if any((kinds == kind).all() for kind in (Kind.RIGHT_CENSORED, Kind.LEFT_CENSORED)):
            notes.append("Every value is censored on one side, so a fit mostly shows the prior.")
        return tuple(notes)

    def distribution(self, theta: Array, /) -> Any:
        """Each unit's true value, as `abilities.Outcomes`."""
        values = self._batch(theta)
        columns = self.family_parameters(values.reshape(-1, values.shape[-1]))
        shaped = [column.reshape(*values.shape[:-1], column.shape[1]) for column in columns]
        return unit_outcomes(
            self.family, shaped, self.observations.entry if self._facts.truncated else None
        )

    @property
    def last_covariates(self) -> dict[str, Any]:
        """The last unit's covariates, by name."""
        last = {name: design[:, -1:] for name, design in self._designs.items()}
        return self.regression.values_of(last) if self.regression else {}

    @property
    def covariate_marks(self) -> list[tuple[str, Array]]:
        """Each term's name, with the mean, sd and last value by which to know its column."""
        return [
            mark
            for name, p in (self.regression.predictors.items() if self.regression else ())
            for mark in zip(
                p.terms[1:], np.c_[p.mean, p.sd, self._designs[name][:, -1]], strict=True
            )
        ]

    def family_parameters(self, thetas: Array, covariates: Any = None) -> list[Array]:
        """(m, p) to each of the family's parameters: (m, 1), or (m, rows) if it has covariates.

        The rows are those of `covariates`, or by default the units.
        """
        if self.regression is None:
            return list(thetas.T[:, :, None])
        designs = self._designs if covariates is None else self.regression.designs_at(covariates)
        with np.errstate(all="ignore"):
            return self.regression.columns(thetas, designs)

    def logpdf(self, theta: ArrayLike, x: ArrayLike, covariates: Any = None) -> Array:
        """The log density or mass. Like the methods below, it maps (..., p) to (..., *x.shape).

        With covariates, the last axis of `x` runs over their rows, which by default are the units'.
        """
        return self._across(self.family.logpdf, theta, x, covariates)

    def logcdf(self, theta: ArrayLike, x: ArrayLike, covariates: Any = None) -> Array:
        """log P(X <= x), accurate far into both tails."""
        return self._across(lambda *a: self.family.law.log_tail(False, *a), theta, x, covariates)

    def logsf(self, theta: ArrayLike, x: ArrayLike, covariates: Any = None) -> Array:
        """log P(X > x), accurate far into both tails."""
        return self._across(lambda *a: self.family.law.log_tail(True, *a), theta, x, covariates)

    def cdf(self, theta: ArrayLike, x: ArrayLike, covariates: Any = None) -> Array:
        """P(X <= x)."""
        return np.exp(self.logcdf(theta, x, covariates))

    def sf(self, theta: ArrayLike, x: ArrayLike, covariates: Any = None) -> Array:
        """P(X > x)."""
        return np.exp(self.logsf(theta, x, covariates))

    def quantile(self, theta: ArrayLike, p: ArrayLike, covariates: Any = None) -> Array:
        """The smallest x with P(X <= x) >= p."""
        if not np.all((np.asarray(p) >= 0) & (np.asarray(p) <= 1)):
            raise InputError(f"p is {p!r}. Give probabilities between 0 and 1.")
        law = self.family.law
        return self._across(lambda p, *a: law.quantile(p, 1 - p, *a), theta, p, covariates)

    def _across(self, formula: Formula, theta: ArrayLike, x: ArrayLike, covariates: Any) -> Array:
        values, points = self._batch(theta), np.asarray(x, dtype=float)
        columns = self.family_parameters(values.reshape(-1, values.shape[-1]), covariates)
        if self.regression and (rows := max(column.shape[1] for column in columns)) > 1:
            if points.shape[-1:] not in ((), (1,), (rows,)):
                raise InputError(
                    f"The values have shape {points.shape}, and the covariates {rows:,} rows. Give "
                    f"covariates= one value for each of {listing(self.regression.covariate_names)}, "
                    "or give a value for each row."
                )
            points = np.broadcast_to(points, (*points.shape[:-1], rows))
            columns = [c if c.shape[1] == 1 else np.tile(c, points.size // rows) for c in columns]
        with np.errstate(all="ignore"):
            found = formula(points.ravel(), *columns)
        result: Array = found.reshape(values.shape[:-1] + points.shape)[()]
        return result


def _chosen_family(given: Any, zero_mass: bool) -> Family:
    family = find_family(given)
    if not zero_mass or family.nonzero:
        return family
    if family.discrete:
        raise InputError(
            f"zero_mass is for continuous families, and {family.name} gives 0 a probability already. "
            "Leave it out."
        )
    return with_zero_mass(family)
