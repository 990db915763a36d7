"""PSIS-LOO of a sample of the units, by the difference estimator (Magnusson et al. 2020).

A cheap surrogate a stands in for every unit's term z, and a random sample of m of the n units
corrects its total: sum(a) + n mean(z - a).
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from modelcrit.arrays import Array, IntArray
from modelcrit.base.arguments import fixed_seed, whole_number
from modelcrit.errors import InputError, count
from modelcrit.kernel.pointwise import PointwiseTerms
from modelcrit.kernel.tail_fit import TailFit
from modelcrit.loglik.expansion import Expansion
from modelcrit.methods.loo import loo
from modelcrit.posterior.model_posterior import ModelPosterior
from modelcrit.posterior.posterior import Posterior, Work
from modelcrit.posterior.summary import posterior_mean
from modelcrit.render.blocks import Block, Remark
from modelcrit.render.rounding import Rounding
from modelcrit.results.criterion import Criterion, PointwiseCriterion
from modelcrit.results.registry import Definition, declare
from modelcrit.results.saving import per_unit, positions

SAMPLE_SIZE = 400
SURROGATES = ("moments", "plpd", "lpd", "waic")
# A unit whose term has this variance may have a high Pareto k, so it must not go unexamined.
INFLUENTIAL = 0.1
PROBES = 100  # units spread over the ranks of variance, which show the error that a sample may miss
UNDERSTATED = (
    3  # subsampling errors, by which the influential units may move a named surrogate's total
)

SUBSAMPLED = declare(
    Definition(
        name="subsampled_looic",
        title="subsampled LOOIC",
        aliases=("subsampled_loo",),
        preference=2.5,
        pointwise=True,
        call="fit.subsampled_looic(...)",
    )
)


class Total(NamedTuple):
    """A sum over all units, its standard error across units, and the error of subsampling."""

    value: float
    se: float
    subsampling_se: float


def difference_estimate(surrogate: Array, sample: IntArray, exact: Array) -> Total:
    n, m = len(surrogate), len(sample)
    level = surrogate.mean()  # taken out, so that squares lose no digits
    a, z = surrogate - level, exact - level
    residuals = z - a[sample]
    total = a.sum() + n * residuals.mean()
    variance = n * (n - m) * residuals.var(ddof=1) / m
    squares = a @ a + n * np.mean(z**2 - a[sample] ** 2)
    spread = squares - (total**2 - variance) / n
    return Total(
        float(total + n * level),
        math.sqrt(spread) if spread >= 0 else math.nan,
        math.sqrt(variance),
    )


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class SubsampledLOO(PointwiseCriterion):
    """An estimate of LOOIC from a sample of the units.

    `se` is that of the full LOOIC. `pointwise` holds the PSIS term of each sampled unit, and the
    corrected surrogate of each other, so that it adds up to `elpd`.

    Attributes:
        subsampling_se: How far `estimate` may lie from the full LOOIC, on the deviance scale.
        units: The positions of the random sample.
        surrogate: Each unit's stand-in for its elpd.
        pareto_k: Of the sampled and of the most influential units; NaN for the others.

    >>> y = np.random.default_rng(0).exponential(size=2000)
    >>> fit = mc.BayesianAnalysis(mc.DistributionModel("exponential", y), seed=1)
    >>> quick = fit.subsampled_looic(100)
    >>> len(quick.units), abs(quick.estimate - fit.looic.estimate) < 0.01
    (100, True)
    """

    name: str = SUBSAMPLED.name
    subsampling_se: float = math.nan
    units: IntArray = positions()
    surrogate: Array = per_unit()
    pareto_k: Array = per_unit()

    def mismatch(self, other: Criterion) -> str | None:
        """Why the two cannot be ranked, if their samples differ."""
        if not isinstance(other, SubsampledLOO) or np.array_equal(self.units, other.units):
            return None
        return (
            "they sampled different units, so their terms cannot be paired. Give compare the fits and "
            "subsample=, or use second.subsampled_looic(units=first_result.units)."
        )

    def difference_errors(self, other: PointwiseCriterion) -> tuple[float, float]:
        """Returns the standard error of the difference in elpd, and the error of subsampling."""
        assert isinstance(other, SubsampledLOO)
        exact = (self.pointwise - other.pointwise)[self.units]
        _, se, seen = difference_estimate(self.surrogate - other.surrogate, self.units, exact)
        unseen = 0 if other is self else self._unseen_variance() + other._unseen_variance()
        return se, math.sqrt(seen**2 + unseen)

    def _unseen_variance(self) -> float:
        """The part of the subsampling variance of elpd that the sample itself does not show."""
        seen = difference_estimate(self.surrogate, self.units, self.pointwise[self.units])
        return max((self.subsampling_se / 2) ** 2 - seen.subsampling_se**2, 0)

    def restricted(self, units: IntArray) -> SubsampledLOO:
        """Returns itself for all of its units; a part of a sample estimates nothing."""
        if np.array_equal(units, np.arange(self.n_obs)):
            return self
        raise InputError(
            f"The {self.title} of {self.model!r} cannot be cut down to some units. Use looic."
        )

    def _unit_columns(self) -> dict[str, NDArray[Any]]:
        sampled = np.isin(np.arange(self.n_obs), self.units)
        return super()._unit_columns() | {"pareto_k": self.pareto_k, "sampled": sampled}

    def _parts(self, rounding: Rounding) -> Iterator[Block]:
        error = rounding.score(self.subsampling_se, self.subsampling_se)
        yield Remark(
            f"From a sample of {count(len(self.units), self.unit_noun)}. The subsampling error of the "
            f"estimate is {error}, apart from its se."
        )


def subsampled_loo(
    posterior: Posterior, size: Any, *, seed: Any, units: Any, surrogate: str | None
) -> SubsampledLOO:
    name = SURROGATES[0] if surrogate is None else str(surrogate).lower()
    if name not in SURROGATES:
        raise InputError(f"surrogate is {surrogate!r}. Choose from {', '.join(SURROGATES)}.")
    if name == "plpd" and not isinstance(posterior, ModelPosterior):
        raise InputError(f"{posterior.needs_model('The surrogate plpd')} Leave out surrogate=.")
    size, seed = whole_number(size, "size", 2), fixed_seed(0 if seed is None else seed)
    sample = _sample(posterior.n_units or len(posterior.expansion.mean), size, seed, units)
    moments = posterior.expansion
    n, order = len(moments.mean), np.argsort(-moments.variance, kind="stable")
    influential, (ranks, shares) = order[: len(sample)], _probes(n, len(sample))
    examined = np.union1d(sample, np.append(influential, order[ranks]))
    exact = posterior.loo_terms_of(examined)
    terms = _for_all_units(moments, examined, exact)
    # The checks of a full LOO, on the terms as far as they are known.
    work = Work(posterior.draws, terms, loo_terms=terms, correction=posterior.correction)
    checked = loo(attrs.evolve(posterior, work=work))

    guess = terms.elpd_loo.copy()
    penalty = terms.lppd - terms.elpd_loo
    # A surrogate may not depend on the sample, so only the influential units keep their exact terms.
    by_chance = np.setdiff1d(examined, influential)
    guess[by_chance] = (moments.mean - moments.variance / 2)[by_chance]
    penalty[by_chance] = moments.variance[by_chance]
    total = difference_estimate(guess, sample, terms.elpd_loo[sample])
    probed = _probed_error((terms.elpd_loo - guess)[order[ranks]], shares, n, len(sample))
    best = total = total._replace(subsampling_se=max(total.subsampling_se, probed))
    if name != "moments":
        guess, penalty = _named_surrogate(posterior, name), np.zeros(n)
        total = difference_estimate(guess, sample, terms.elpd_loo[sample])
    pointwise = _imputed(guess, sample, terms.elpd_loo[sample])
    pointwise_p = _imputed(penalty, sample, (terms.lppd - terms.elpd_loo)[sample])
    shared = {field.name: getattr(checked, field.name) for field in attrs.fields(Criterion)}
    shared |= {"name": SUBSAMPLED.name, "estimate": -2 * total.value, "se": 2 * total.se}
    shared["p_eff"] = float(pointwise_p.sum())
    result = SubsampledLOO(
        **shared,
        lppd=float(total.value + pointwise_p.sum()),
        pointwise=pointwise,
        pointwise_p=pointwise_p,
        subsampling_se=2 * total.subsampling_se,
        units=sample,
        surrogate=guess,
        pareto_k=np.where(np.isin(np.arange(n), examined), terms.pareto_k, np.nan),
    )
    unexamined = np.count_nonzero(np.delete(moments.variance, examined) > INFLUENTIAL)
    result = result.doubted(*_doubts(total, best, int(unexamined)))
    return result if checked.available else result.withheld(checked.reason)


def _sample(n: int, size: int, seed: int, units: Any) -> IntArray:
    """With one seed, a larger sample contains a smaller one."""
    if units is None:
        units = np.random.default_rng(seed).permutation(n)[:size]
    remedy = "Give at least two positions, each once and counting from 0, or a mask."
    try:
        chosen = np.sort(np.arange(n)[np.asarray(units)], axis=None)
    except IndexError as error:
        raise InputError(f"units does not fit the {n:,} units ({error}). {remedy}") from None
    if len(chosen) < 2 or not np.diff(chosen).all():
        raise InputError(
            f"The sample has {count(len(set(chosen)), 'distinct unit')} in {len(chosen):,}. {remedy}"
        )
    return chosen


def _probes(n: int, m: int) -> tuple[IntArray, Array]:
    """Ranks beyond the first m, and the share of all the units that each stands for.

    The surrogate's errors lie mostly in the units of high variance. A sample often holds none of
    those, and its own spread then understates its error many times over.
    """
    edges = np.unique(np.geomspace(m, n, PROBES + 1).round().astype(np.intp))
    return (edges[:-1] + edges[1:]) // 2, np.diff(edges) / n


def _probed_error(misses: Array, shares: Array, n: int, m: int) -> float:
    """The subsampling error of m units in n, from the surrogate's misses at the probes."""
    spread = float(shares @ misses**2 - (shares @ misses) ** 2)
    return math.sqrt(max(n * (n - m) * spread / m, 0))


def _for_all_units(moments: Expansion, examined: IntArray, exact: PointwiseTerms) -> PointwiseTerms:
    """The exact terms where they are known, and those of a normal log-likelihood elsewhere."""
    n, size = len(moments.mean), exact.draw_totals.size
    # A term's squared Monte Carlo error is about proportional to its variance.
    error_per_variance = exact.mcse @ exact.mcse / (exact.p_waic.sum() or 1)
    columns: dict[str, Any] = {
        "lppd": moments.mean + moments.variance / 2,
        "elpd_loo": moments.mean - moments.variance / 2,
        "p_waic": moments.variance.copy(),
        "pareto_k": np.full(n, -np.inf),
        "r_eff": np.ones(n),
        "ess": np.full(n, float(size)),
        "mcse": np.sqrt(moments.variance * error_per_variance),
        "tail_fit": np.where(moments.variance == 0, TailFit.FLAT, TailFit.FITTED).astype(np.int8),
    }
    for name, column in columns.items():
        column[examined] = getattr(exact, name)
    totals = exact.draw_totals if moments.draw_totals is None else moments.draw_totals
    return PointwiseTerms(**columns, draw_totals=totals.reshape(exact.draw_totals.shape))


def _named_surrogate(posterior: Posterior, name: str) -> Array:
    if name != "plpd":
        return posterior.terms.lppd - (posterior.terms.p_waic if name == "waic" else 0)
    assert isinstance(posterior, ModelPosterior)
    with posterior.working():
        terms = posterior.evaluator.pointwise(posterior_mean(posterior.draws.flat)[None])[0]
    if not np.isfinite(terms).all():
        raise InputError(
            "The likelihood at the posterior mean is not finite. Leave out surrogate=."
        )
    return np.asarray(terms)


def _imputed(surrogate: Array, sample: IntArray, exact: Array) -> Array:
    terms: Array = surrogate + np.mean(exact - surrogate[sample])
    terms[sample] = exact
    return terms


def _doubts(total: Total, best: Total, unexamined: int) -> Iterator[str]:
    if unexamined:
        yield (
            f"Too many units are influential: {unexamined:,} more were not examined. Take a larger "
            "sample, or use looic."
        )
    if math.isnan(total.se):
        yield "The sample is too small to give a standard error. Take a larger one."
    allowed = UNDERSTATED * math.hypot(total.subsampling_se, best.subsampling_se)
    if abs(total.value - best.value) > allowed + 1e-9 * abs(total.value):
        yield (
            f"The sample missed units that this surrogate gets wrong: elpd is nearer {best.value:.1f}. "
            "Leave out surrogate=."
        )
