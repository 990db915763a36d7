"""PSIS leave-one-out cross-validation (Vehtari, Gelman and Gabry 2017; Vehtari et al. 2024)."""

import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from modelcrit.arrays import Array, BoolArray, IntArray
from modelcrit.data.observations import name_units
from modelcrit.data.zero_terms import own_terms
from modelcrit.errors import count
from modelcrit.inference.convergence import approximation_doubt
from modelcrit.kernel.pointwise import PointwiseTerms, k_threshold
from modelcrit.kernel.tail_fit import TailFit
from modelcrit.loglik.latent.ownership import units_with_idle_effects
from modelcrit.methods.psis_bias import (
    LEAST_MATERIAL_BIAS,
    correction_bias,
    likely_bias,
    material_bias,
)
from modelcrit.posterior.edges import units_that_pin_a_scalar
from modelcrit.posterior.findings import VOUCH
from modelcrit.posterior.model_posterior import ModelPosterior
from modelcrit.posterior.posterior import Posterior
from modelcrit.render.blocks import Block, Column, Grid, Remark
from modelcrit.render.rounding import Rounding
from modelcrit.results.criterion import PointwiseCriterion, general_doubts, total
from modelcrit.results.criterion_report import monte_carlo_error
from modelcrit.results.influence import worst_first
from modelcrit.results.registry import Definition, declare
from modelcrit.results.saving import per_unit, positions

BANDS = ("good", "bad", "very bad", "edge")
_UNFITTED = {
    TailFit.TOO_SHORT: "the tail has 5 draws or fewer",
    TailFit.TIED: "the largest ratios are tied",
    TailFit.NOT_FINITE: "the tail fit is not finite",
}


declare(
    Definition(
        name="looic",
        title="LOOIC",
        aliases=("loo",),
        preference=1,
        pointwise=True,
        stand_ins=("repaired_looic", "kfold"),
    )
)


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class LOO(PointwiseCriterion):
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

    Attributes:
        pareto_k: Each unit's tail shape. It is -inf where the weights are bounded and need no fit,
            and +inf where no fit was possible.
        k_threshold: The k at and above which a unit's term cannot be trusted.
        r_eff, ess: Each unit's relative efficiency and importance-sampling effective sample size.
        pointwise_mcse, mcse: The Monte Carlo error of each unit's elpd, and of `elpd`. The second
            includes the bias that a correction of approximate draws is likely to leave.
        approximation_k: The Pareto k of the correction of approximate draws, if one was made.
        certified: Whether the posterior without each unit is known, or trusted, to be proper.
        flat_units: The units whose term is the same at every draw, and which are not `unscored`.
        edge_units: The units that limit the parameters' range, where PSIS is wrong whatever k is.

    >>> y = np.random.default_rng(0).exponential(size=40)
    >>> fit = mc.BayesianAnalysis(mc.DistributionModel("exponential", y), seed=1)
    >>> loo = fit.looic
    >>> loo.reliable, bool(loo.pareto_k.max() < loo.k_threshold)
    (True, True)
    """

    UNIT_DOUBTS = (
        "Pareto k is ",
        "For .* k is inf",
        "The parameters' range is limited",
        "(More draws may help. )?(Use|Give the analysis the model, then use) repaired_looic",
    )

    name: str = "looic"
    pareto_k: Array = per_unit()
    k_threshold: float = math.nan
    r_eff: Array = per_unit()
    ess: Array = per_unit()
    pointwise_mcse: Array = per_unit()
    mcse: float = math.nan
    approximation_k: float = math.nan
    certified: BoolArray = per_unit(bool)
    flat_units: IntArray = positions()
    edge_units: IntArray = positions()

    def plot(self, ax: Any = None) -> Any:
        """Draws Pareto k by unit, with the worst labelled, and returns the matplotlib axes."""
        from modelcrit.plots.scores import plot_pareto_k

        return plot_pareto_k(self, ax=ax)

    @property
    def bands(self) -> IntArray:
        """Each unit's position in `BANDS`."""
        band = k_bands(self.pareto_k, self.k_threshold)
        band[self.edge_units] = BANDS.index("edge")
        return band

    def _in_doubt(self) -> BoolArray:
        return self.bands > 0 if len(self.pareto_k) else super()._in_doubt()

    def _unit_columns(self) -> dict[str, NDArray[Any]]:
        errors = {"ess": self.ess, "mcse": self.pointwise_mcse}
        return super()._unit_columns() | tail_columns(self.pareto_k, self.bands) | errors

    def _severity(self) -> tuple[str, Array]:
        return "Pareto k", np.where(self.bands == BANDS.index("edge"), np.inf, self.pareto_k)

    def _parts(self, rounding: Rounding) -> Iterator[Block]:
        yield self._band_table(rounding)
        yield from monte_carlo_error(self.mcse, rounding)

    def _band_table(self, rounding: Rounding) -> Block:
        band, limit = self.bands, f"{self.k_threshold:.2f}"
        if not band.any():
            return Remark(f"Every Pareto k is good (below {limit}).")
        ranges = (f"below {limit}", f"{limit} to 1", "1 or more", "any")
        present = np.flatnonzero(np.bincount(band))
        return Grid(
            [
                Column("band", [BANDS[b] for b in present], numeric=False),
                Column("Pareto k", [ranges[b] for b in present], numeric=False),
                Column(f"{self.unit_noun}s", [f"{np.count_nonzero(band == b):,}" for b in present]),
                Column(
                    "lowest ESS", [rounding.fixed(self.ess[band == b].min(), 0) for b in present]
                ),
            ],
            flagged=np.flatnonzero(present).tolist(),
        )


def k_bands(k: Array, threshold: float) -> IntArray:
    """Positions in `BANDS`: k below the threshold, below 1, or beyond."""
    return np.asarray((k >= threshold) * (1 + (k >= 1)))


def tail_columns(k: Array, bands: IntArray) -> dict[str, NDArray[Any]]:
    return {"pareto_k": k, "band": np.array(BANDS, dtype=object)[bands]}


def loo(posterior: Posterior) -> LOO:
    terms, claims = posterior.loo_terms, posterior.guarantees
    certified = claims.certified(len(terms.lppd))
    result = LOO.from_pointwise(
        terms.elpd_loo,
        terms.lppd - terms.elpd_loo,
        pareto_k=terms.pareto_k,
        k_threshold=k_threshold(terms.draw_totals.size),
        r_eff=terms.r_eff,
        ess=terms.ess,
        pointwise_mcse=terms.mcse,
        mcse=math.sqrt(total(np.square(terms.mcse), posterior.counts)),
        certified=certified,
        flat_units=np.flatnonzero((terms.tail_fit == TailFit.FLAT) & (posterior.unscored == 0)),
        edge_units=posterior.edge_units if certified.all() else np.empty(0, np.intp),
        **posterior.cross_validation_fields,
    )
    result = result.doubted(*posterior.doubts_about("looic"))
    stuck = stuck_units(posterior, result.flat_units)
    result = _with_findings(result, terms, stuck, _remedy(posterior))
    if posterior.draws.log_density is not None:
        result = _with_correction(result, posterior)
    if not certified.all():
        units = name_units(np.flatnonzero(~certified), posterior.observations)
        result = result.withheld(
            f"The leave-one-out posterior may be improper for {units}. "
            f"{claims.why['proper_training']} {VOUCH}"
        )
    return result.withheld(posterior.why_withheld("looic"))


def _with_correction(result: LOO, posterior: Posterior) -> LOO:
    """The correction's own k takes the place of the doubt about approximate draws."""
    draws, correction = posterior.draws, posterior.correction
    others = [doubt for doubt in result.doubts if doubt != approximation_doubt(draws)]
    result, opening = (
        attrs.evolve(result, doubts=others),
        f"The draws are approximate ({draws.approximate})",
    )
    if correction is None:
        return result.doubted(
            f"{opening}. To correct for that, give the model, or Draws(log_joint=)."
        )
    result, k = attrs.evolve(result, approximation_k=correction.pareto_k), correction.pareto_k
    if not correction.works:
        # The units' own k are high for the same reason, and no repair starts from such draws.
        return attrs.evolve(result, doubts=general_doubts(result)).doubted(
            f"{opening}, and too far from the posterior to be corrected: Pareto k is {k:.2f}. "
            "Sample with MCMC."
        )
    bias = correction_bias(k, result.mcse)
    corrected = f"{opening}, and are corrected by weights with Pareto k {k:.2f}."
    result = attrs.evolve(result, mcse=result.mcse + bias)
    if bias > LEAST_MATERIAL_BIAS:
        return result.doubted(
            f"{corrected} That may leave the elpd about {bias:.1f} too high. Sample with MCMC."
        )
    return result.doubted(notes=[corrected])


def stuck_units(posterior: Posterior, flat: IntArray) -> IntArray:
    """Each holds a parameter where its term does not change, so no k shows the values that are
    missed. `flat` are the units whose term is the same at every draw."""
    if not isinstance(posterior, ModelPosterior):
        return np.empty(0, np.intp)
    evaluator, thetas = posterior.evaluator, posterior.draws.flat
    if not len(flat) and np.ptp(thetas, axis=0)[evaluator.layout.free].all():
        return np.empty(0, np.intp)
    with posterior.working():
        idle = units_with_idle_effects(evaluator, thetas, flat)
        return np.union1d(idle, units_that_pin_a_scalar(evaluator, thetas))


def _remedy(posterior: Posterior) -> str:
    """What to do about units at which importance sampling fails."""
    if not isinstance(posterior, ModelPosterior):
        return "Give the analysis the model, then use repaired_looic."
    if posterior.why_withheld("repaired_looic"):
        return "This model cannot be repaired here: refit it without those units yourself."
    return "Use repaired_looic."


def _with_findings(result: LOO, terms: PointwiseTerms, stuck: IntArray, remedy: str) -> LOO:
    labels, doubts, notes = result.observations, [], []
    high = worst_first(terms.pareto_k, terms.pareto_k >= result.k_threshold)
    if len(high):
        doubts.append(
            f"Pareto k is {result.k_threshold:.2f} or more for {name_units(high, labels)}, up to "
            f"{terms.pareto_k[high[0]]:.2f}, so importance sampling fails there."
        )
        for fit, cause in _UNFITTED.items():
            if n_unfitted := int((terms.tail_fit[high] == fit).sum()):
                doubts.append(
                    f"For {count(n_unfitted, labels.noun if labels else 'unit')} k is inf because {cause}."
                )
    if len(result.edge_units):
        doubts.append(
            f"The parameters' range is limited by {name_units(result.edge_units, labels)}. Without such an "
            "edge unit the posterior reaches where no draw goes, so its term is too high whatever "
            "its k."
        )
    if len(stuck):
        doubts.append(
            f"A parameter's effect is the same in every draw for {name_units(stuck, labels)}, whose "
            "terms therefore lack the chance of its other values, whatever k is."
        )
    if not doubts and (bias := likely_bias(terms).sum()) > material_bias(result.mcse):
        doubts.append(
            "No Pareto k is high, but so many are nearly so that small errors of one sign add up "
            f"to make the elpd about {bias:.1f} too high."
        )
    if doubts:
        more = "More draws may help. " if result.k_threshold < 0.7 and len(high) else ""
        doubts.append(f"{more}{remedy}")
    if len(bounded := np.flatnonzero(terms.tail_fit == TailFit.BOUNDED)):
        notes.append(
            f"Ties among the largest ratios prevent a Pareto fit for {name_units(bounded, labels)}. "
            "Their weights are bounded and are used as they are (k = -inf)."
        )
    flat = np.setdiff1d(result.flat_units, stuck)
    if len(exact := flat[own_terms(terms.lppd, labels)[flat] != 0]):
        notes.append(
            f"The term is the same at every draw for {name_units(exact, labels)}, so it "
            "is exact (k = -inf)."
        )
    return result.doubted(*doubts, notes=notes)
