"""A posterior that holds its model, and so can sample, probe and refit."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np

from modelcrit.arrays import Array, BoolArray, IntArray
from modelcrit.base import blas
from modelcrit.data.draws import Draws
from modelcrit.data.observations import Observations
from modelcrit.errors import InputError, warn
from modelcrit.inference.sampling import draw_posterior
from modelcrit.kernel.pointwise import PointwiseTerms
from modelcrit.kernel.tail_fit import TailFit
from modelcrit.loglik.expansion import Expansion, expand
from modelcrit.loglik.groups import GroupedModel, Grouping
from modelcrit.loglik.model_source import ModelSource
from modelcrit.loglik.repeats import repeated
from modelcrit.loglik.scratch import check_scratch_space
from modelcrit.loglik.source import Source
from modelcrit.model.abilities import Guarantees
from modelcrit.model.evaluator import Evaluator
from modelcrit.model.parameter import Layout
from modelcrit.model.unscored import at_zero, unscored_units
from modelcrit.model.watch import ModelWatch
from modelcrit.posterior import findings, mismatch
from modelcrit.posterior.approximation import wrong_density
from modelcrit.posterior.edges import find_edge_units
from modelcrit.posterior.joint_refitter import JointRefitter
from modelcrit.posterior.posterior import Posterior
from modelcrit.posterior.refitter import Refitter
from modelcrit.posterior.walls import find_walls


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class ModelPosterior(Posterior):
    """Its draws are made on first use, unless they were given.

    Attributes:
        ungrouped: The posterior whose draws it shares, if its units are groups.
        counted: Likewise, if its units are the copies of counted rows.
    """

    evaluator: Evaluator
    watch: ModelWatch
    ungrouped: ModelPosterior | None = None
    counted: ModelPosterior | None = None

    @property
    def root(self) -> ModelPosterior:
        """The posterior of the model's own units, however often they have been grouped."""
        return self if self.ungrouped is None else self.ungrouped.root

    @property
    def draws(self) -> Draws:
        if self.work.draws is None:
            parent = self.ungrouped or self.counted
            self.work.draws = parent.draws if parent else self._sample()
            # Only now, so that the draws are kept even if the warning is raised as an error.
            if self.work.draws.doubts and not parent:
                warn(f"Sampling {self.name} fell short. {' '.join(self.work.draws.doubts)}")
        return self.work.draws

    def _sample(self) -> Draws:
        claims, resources = self.guarantees, self.resources
        if "sampling" in claims.withheld and not self.assume_proper:
            raise InputError(claims.withheld["sampling"])
        if self.n_units and self.evaluator.abilities.subset is None:
            check_scratch_space((self.chains, self.n_draws, self.n_units), resources.memory_limit)
        if not claims.proper_posterior:
            warn(
                f"{self.name} will have no LOOIC. {claims.why['proper_posterior']} {findings.VOUCH}"
            )
        with self.working():
            draws = draw_posterior(
                self.evaluator,
                seed=self.seed,
                chains=self.chains,
                draws=self.n_draws,
                progress=resources.progress,
            )
            self.watch.aim(draws.flat[-1])
        return draws

    @property
    def source(self) -> Source:
        return self.stored or ModelSource(self.evaluator, self.draws.values)

    @property
    def n_units(self) -> int | None:
        return super().n_units or self.evaluator.n_units

    @property
    def layout(self) -> Layout:
        return self.evaluator.layout

    @property
    def prior_name(self) -> str:
        return self.evaluator.prior_name

    @property
    def model_notes(self) -> tuple[str, ...]:
        return self.evaluator.notes

    @property
    def guarantees(self) -> Guarantees:
        claims = self.evaluator.guarantees
        if self.assume_proper:
            return attrs.evolve(claims, proper_posterior=True, proper_training=True)
        return claims

    @contextlib.contextmanager
    def working(self, sharers: int = 1) -> Iterator[None]:
        """Surrounds any work on the model, and raises if its data have changed."""
        n_units = self.root.evaluator.n_units
        with super().working(sharers), self.watch.unchanged(), blas.threads_for(n_units):
            yield

    def _with_true_totals(self, terms: PointwiseTerms) -> PointwiseTerms:
        if not self.evaluator.joint:
            return terms
        totals = self.evaluator.data_loglik(self.draws.flat)
        return attrs.evolve(terms, draw_totals=totals.reshape(terms.draw_totals.shape))

    def _log_joint(self) -> Array:
        totals = self.terms.draw_totals.ravel()
        with self.working():
            return totals + self.evaluator.log_prior(self.draws.flat)

    @property
    def expansion(self) -> Expansion:
        if self.stored is not None or self.evaluator.joint:  # no unit of those comes cheaper
            return super().expansion
        if self.work.expansion is None:
            thetas = self.draws.flat
            with self.working():
                found = expand(self.evaluator, thetas)
            finite = np.isfinite(found.variance).all()
            self.work.expansion = found if finite else super().expansion  # which names the entry
        return self.work.expansion

    @property
    def doubts(self) -> tuple[str, ...]:
        return (*self._stored_mismatch, *super().doubts)

    @cached_property
    def _stored_mismatch(self) -> tuple[str, ...]:
        if self.stored is None or self.evaluator.joint:  # whose totals are the model's own
            return ()
        totals = self.terms.draw_totals.ravel()
        with self.working():
            return mismatch.of_stored_terms(self.evaluator, self.draws.flat, totals)

    def _find_mismatch(self) -> mismatch.Mismatch | None:
        with self.working():
            return mismatch.with_model(
                self.evaluator, self.draws.flat, self.terms, self.root.evaluator.states_whole_prior
            )

    def _miscorrected(self) -> tuple[str, ...]:
        draws, correction = self.draws, self.correction
        if correction is None or not correction.works:
            return ()
        own_joint = draws.log_joint is None
        # The weights then aim at the model's density, whatever prior it states.
        whole_prior = own_joint or self.root.evaluator.states_whole_prior
        with self.working():
            if own_joint and (doubts := wrong_density(self.evaluator, draws)):
                return doubts
            return mismatch.after_correction(
                self.evaluator, draws.flat, self.terms, correction.log_weights, whole_prior
            )

    def _masked(self) -> BoolArray:
        zero: BoolArray = at_zero(self.evaluator, self.terms.lppd) & (
            self.terms.tail_fit == TailFit.FLAT
        )
        if not zero.any():
            return zero
        with self.working():
            return unscored_units(self.evaluator, self.draws.flat[-1], zero)

    def _parts_have_zeros(self, single: Posterior) -> bool:
        if self.stored is not None:
            return super()._parts_have_zeros(single)
        assert isinstance(single, ModelPosterior)
        with self.working():
            terms = single.evaluator.pointwise(self.draws.flat[-1:])[0]
        return bool(at_zero(single.evaluator, terms).any())

    @cached_property
    def edge_units(self) -> IntArray:
        terms = self.terms
        if self.guarantees.edge_units is not None:
            edges = self.guarantees.edge_positions(len(terms.lppd))
        else:
            with self.working():
                edges = find_edge_units(self.evaluator, self.draws.flat, terms.elpd_loo)
        # Another copy of the row holds the same edge.
        return edges if self.counts is None else edges[self.counts[edges] == 1]

    @cached_property
    def _walls(self) -> tuple[str, ...]:
        if self.guarantees.edge_units is not None:
            return ()
        with self.working():
            return find_walls(self.evaluator, self.draws.flat)

    @property
    def cross_validation_fields(self) -> dict[str, Any]:
        fields = self.fields
        return {**fields, "doubts": (*self._walls, *fields["doubts"])}

    @cached_property
    def refitter(self) -> Refitter:
        kind = JointRefitter if self.evaluator.joint else Refitter
        return kind(self.evaluator, self.draws.values, self.seed)

    def vouched_for(self) -> Self:
        parent = self.ungrouped and self.ungrouped.vouched_for()
        counted = self.counted and self.counted.vouched_for()
        return attrs.evolve(super().vouched_for(), ungrouped=parent, counted=counted)

    def _repeating(self, row: IntArray) -> dict[str, Any]:
        stored = {} if self.stored is None else super()._repeating(row)
        return {**stored, "evaluator": repeated(self.evaluator), "counted": self}

    def _summed(
        self, grouping: Grouping, units: Observations, groups: Observations
    ) -> dict[str, Any]:
        model = GroupedModel(Evaluator(self.evaluator.model, units.without_jacobian()), grouping)
        stored: dict[str, Any] = {"stored": None}
        if self.stored is not None and not self.evaluator.joint:
            stored = super()._summed(grouping, units, groups)
        return {**stored, "evaluator": Evaluator(model, groups), "ungrouped": self}
