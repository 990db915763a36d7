"""The one way the library calls a model: checked, in batches, and one thread at a time."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import attrs
import numpy as np

from modelcrit.arrays import Array, IntArray, unmasked
from modelcrit.base.cancellation import stop_if_cancelled
from modelcrit.data import term_rules
from modelcrit.data.observations import Observations
from modelcrit.errors import InputError, listing
from modelcrit.model.abilities import Guarantees, Transform
from modelcrit.model.bounds_transform import BoundsTransform
from modelcrit.model.by_name import refuse_names
from modelcrit.model.interface import IModel
from modelcrit.model.joint_likelihood import JointLikelihood
from modelcrit.model.offered import Abilities
from modelcrit.model.parameter import Layout, Parameter

# A vectorised model's temporaries stay in cache at this many terms a call.
BATCH_TERMS = 2**15
MOST_BATCH_TERMS = 2**23
# A relative change of theta in its last few digits, and the most that it may move a sound term.
NUDGE, MOST_WOBBLE = 1e-13, 0.01

_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()
_locks_guard = threading.Lock()


def _lock_for(model: object) -> Any:
    if getattr(model, "thread_safe", False):
        return contextlib.nullcontext()
    with _locks_guard:
        return _locks.setdefault(id(model), threading.RLock())


class Evaluator:
    """A model with its optional abilities resolved. Making one evaluates nothing.

    `observations` stands in for the model's own. Where `joint` is set, each unit's term is
    conditional on all the others, so the terms do not sum to `data_loglik`.
    """

    def __init__(self, model: IModel, observations: Observations | None = None) -> None:
        _check_members(model)
        self.model, self.abilities = model, Abilities(model)
        self.layout = Layout(model.parameters)
        self.observations = check_observations(
            self.abilities.observations if observations is None else observations
        )
        if self.counts is not None:
            self.abilities = Abilities(model, _unaware_of_counts(self.abilities, self.counts))
        self.name: str = self.abilities.name or type(model).__name__
        self.joint: JointLikelihood | None = None
        if self.abilities.conditional_loglik is not None:
            if self.counts is not None:
                raise InputError(
                    f"The units of {self.name} depend on each other, so a row cannot stand for "
                    "several. Leave out counts=, and give each value its own row."
                )
            self.abilities = Abilities(model, ("subset", "ties"))  # a part has other conditionals
            self.joint = JointLikelihood(self.abilities, self.name)
        self.vectorized = bool(self.abilities.vectorized)
        self.lock = _lock_for(model)
        self._n_terms: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=_lock_for(state["model"]))

    @property
    def notes(self) -> tuple[str, ...]:
        notes = self.abilities.notes or ()
        return (notes,) if isinstance(notes, str) else tuple(map(str, notes))

    @property
    def n_units(self) -> int | None:
        """Known from the observations, or after the first evaluation."""
        return self._n_terms if self.observations is None else len(self.observations)

    @property
    def dependent(self) -> bool:
        """Whether a unit's term reads other units' values, so that a replicate is no prediction."""
        return bool(self.joint or self.abilities.sequential)

    @property
    def counts(self) -> IntArray | None:
        """How many times each unit's term counts, if that is not once for all."""
        return None if self.observations is None else self.observations.counts

    def copies_without(self, held_out: IntArray | None) -> IntArray:
        """`counts`, less a copy for each time that a unit is named in `held_out`."""
        assert self.counts is not None
        return self.counts - (
            0 if held_out is None else np.bincount(held_out, None, len(self.counts))
        )

    def total(self, terms: Array, held_out: IntArray | None = None) -> Array:
        """(m, n) to (m,): the sum over all the observations but those `held_out`."""
        if self.counts is None:
            kept = terms if held_out is None else np.delete(terms, held_out, axis=1)
            return np.asarray(kept.sum(axis=1))
        copies = self.copies_without(held_out)
        return np.asarray((terms * copies).sum(axis=1, where=copies > 0))

    @cached_property
    def condensed(self) -> tuple[Evaluator, IntArray] | None:
        """For a model with `ties`: the evaluator of its distinct units, and each unit's place there."""
        ties, known = self.abilities.ties, self.observations
        place = None if ties is None or self.abilities.subset is None else ties()
        if place is None or known is None:
            return None
        _, first, place = np.unique(place, return_index=True, return_inverse=True)
        jacobian = known.log_jacobian
        if jacobian is not None and not np.array_equal(jacobian, jacobian[first][place]):
            return None
        counts = np.bincount(place, known.copies).astype(np.intp)
        distinct = Evaluator(self.subset(first).model, known.subset(first).with_counts(counts))
        distinct.name, distinct.guarantees = self.name, self.guarantees
        return distinct, place

    @property
    def sample_size(self) -> int | None:
        """BIC's n."""
        return self._n_terms if self.observations is None else self.observations.sample_size

    @property
    def support(self) -> tuple[Array, Array]:
        """Each element's bounds, narrowed to its prior's unless the prior is coded."""
        return self.layout.bounds(within_prior=self.abilities.log_prior is None)

    def transform(self, within_prior: bool) -> Transform:
        """The model's own, or one from the bounds; `within_prior` narrows those to the priors."""
        own: Transform | None = self.abilities.transform
        if own is not None:
            if not hasattr(own, "to_natural"):
                raise InputError(
                    f"{self.name}.transform is {own!r}, but that name is kept for an object with "
                    "n_free, to_free, to_natural and log_jacobian. Rename the member."
                )
            return own
        if tied := [p.name for p in self.layout.parameters if p.has_constrained_prior]:
            raise InputError(
                f"The prior of {listing(tied)} ties its elements together, which bounds cannot "
                f"express. Give {self.name} a transform; see modelcrit.Transform."
            )
        # A model's gradient is in the coordinates of its declared bounds.
        narrow = self.abilities.log_prior is None and self.abilities.gradient is None
        return self._within_priors if within_prior and narrow else self._within_bounds

    @cached_property
    def _within_bounds(self) -> BoundsTransform:
        return BoundsTransform(self.layout)

    @cached_property
    def _within_priors(self) -> BoundsTransform:
        return BoundsTransform(self.layout, within_prior=True)

    @cached_property
    def guarantees(self) -> Guarantees:
        """The model's claims, with those about propriety and flatness filled in from its priors."""
        claims = _first(self.abilities.guarantees, Guarantees())
        if not isinstance(claims, Guarantees):
            raise InputError(
                f"{self.name}.guarantees is {claims!r}. Give an mc.Guarantees(...), as an "
                "attribute or a property."
            )
        coded = self.abilities.log_prior is not None
        parameters = [p for p in self.layout.parameters if p.fixed is None]
        improper = [p.name for p in parameters if not p.has_proper_prior]
        proper = _first(claims.proper_prior, claims.normalised_prior or not (coded or improper))
        unnormalised = _why_not_normalised(claims, parameters, coded)
        cause = (
            "The prior is coded in log_prior, so it may be improper."
            if coded
            else f"The prior of {listing(improper)} is not known to be proper."
        )
        trusted = proper or claims.unseen_prior
        flat = not coded and all(_is_flat(p.prior) for p in parameters)
        return attrs.evolve(
            claims,
            proper_prior=proper,
            flat_prior=_first(claims.flat_prior, flat),
            proper_posterior=_first(
                claims.proper_posterior, trusted or bool(np.any(claims.proper_training))
            ),
            proper_training=_first(claims.proper_training, trusted),
            normalised_prior=_first(claims.normalised_prior, not unnormalised),
            why={
                "proper_posterior": cause,
                "proper_training": cause,
                "normalised_prior": unnormalised or "The model says that it is not normalised.",
                **claims.why,
            },
        )

    @property
    def states_whole_prior(self) -> bool:
        """Draws from elsewhere may come with a model that has just the likelihood, or a part of the prior."""
        stated = self.abilities.log_prior is not None or all(
            p.prior is not None or p.fixed is not None for p in self.layout.parameters
        )
        return stated and (
            self.abilities.guarantees is None
            or (self.guarantees.whole_prior and bool(self.guarantees.proper_posterior))
        )

    @property
    def prior_name(self) -> str:
        if name := self.abilities.prior_name:
            return str(name)
        if self.guarantees.unseen_prior:
            return "not seen"
        if self.guarantees.flat_prior:
            return "flat"
        return "proper" if self.guarantees.proper_prior else "user-defined"

    def subset(self, index: IntArray) -> Evaluator:
        """The evaluator of some units, for a model that has `subset`."""
        assert self.abilities.subset is not None
        with self.lock:
            model = self.abilities.subset(index)
        known = self.observations
        part = Evaluator(
            model, Observations.unknown(len(index)) if known is None else known.subset(index)
        )
        part.name = f"{self.name}.subset(...)"
        return part

    def without(self, held_out: IntArray) -> Evaluator | None:
        """The evaluator of the model remade on the other units, if it can be."""
        if self.abilities.without is not None:
            with self.lock:
                model = self.abilities.without(held_out)
            return None if model is None else Evaluator(model)
        if self.abilities.subset is None or (self.n_units or 0) <= len(held_out):
            return None
        if self.observations is not None and self.counts is not None:
            kept = np.flatnonzero(copies := self.copies_without(held_out))
            part = self.observations.subset(kept).with_counts(copies[kept])
            return Evaluator(self.subset(kept).model, part)
        return self.subset(np.delete(np.arange(self.n_units or 0), held_out))

    def is_proper_without(self, held_out: IntArray, n_units: int) -> bool:
        """Whether the posterior without several units is certified proper."""
        if self.guarantees.proper_prior or self.guarantees.unseen_prior:
            return True
        kept = np.delete(np.arange(n_units), held_out)
        can_ask = len(kept) > 0 and self.abilities.subset is not None
        return can_ask and bool(self.subset(kept).guarantees.proper_posterior)

    def batches(
        self, thetas: Array, most_terms: int = MOST_BATCH_TERMS
    ) -> Iterator[tuple[slice, Array]]:
        """The (rows, n) pointwise terms of consecutive rows of the (m, p) `thetas`.

        The log Jacobian of the observations is included. Values are not checked for being finite.
        A `thread_safe` model's batch may be its own buffer, so do not write to it. Any other is new.
        """
        start = 0
        while start < len(thetas):
            stop_if_cancelled()
            rows = slice(start, min(start + self._batch_size(most_terms), len(thetas)))
            # Released before the yield: a traceback keeps a generator, and all it holds, alive.
            with self.lock:
                try:
                    terms = self._evaluate(np.array(thetas[rows], dtype=float, order="C"))
                except IndexError:
                    self.refuse_names(self.model.pointwise_data_loglik, thetas)
                    raise
                as_returned = self.vectorized or len(terms) == 1
                if as_returned and not self.abilities.thread_safe:  # its buffer may be refilled
                    terms = terms.copy()
            yield rows, terms
            start = rows.stop

    def pointwise(self, thetas: Array) -> Array:
        """(m, p) to (m, n), all at once."""
        terms = np.empty((0, self.n_units or 0))
        for rows, batch in self.batches(thetas):
            if len(batch) == len(thetas) and not self.abilities.thread_safe:
                return batch
            if rows.start == 0:
                terms = np.empty((len(thetas), batch.shape[1]))
            terms[rows] = batch
        return terms

    def data_loglik(self, thetas: Array, held_out: IntArray | None = None) -> Array:
        """(m, p) to (m,): the log-likelihood of all the units but those `held_out`."""
        if self.joint:
            return self._joint_loglik(self.joint, thetas, held_out)
        # A model with `log_joint` finds its terms dear to hand over, so it is asked for their sum.
        own = self.abilities.log_joint and getattr(self.model, "data_loglik", None)
        if own and held_out is None and self.counts is None and self._n_terms is not None:
            with self.lock:
                return np.asarray(own(thetas) + self._jacobian(np.arange(self._n_terms)).sum())
        totals = np.empty(len(thetas))
        with np.errstate(all="ignore"):
            for rows, batch in self.batches(thetas):
                totals[rows] = self.total(batch, held_out)
        return totals

    def given_kept(self, thetas: Array, held_out: IntArray) -> Array:
        """(m, p) to (m, len(held_out)): the term of each of these units, given none of the rest."""
        if not self.joint or len(held_out) == 1:
            return np.concatenate([terms[:, held_out] for _, terms in self.batches(thetas)])
        kept = np.delete(self._all_units(thetas), held_out)
        terms = self._in_batches(self.joint.given_kept, thetas, kept, held_out)
        return terms + self._jacobian(held_out)

    def given_past(self, thetas: Array, start: int, stop: int) -> Array:
        """(m, p) to (m, stop - start): the term of each unit in the range, given those before it."""
        if not self.joint:
            return self.given_kept(thetas, np.arange(start, stop))
        terms = self._in_batches(self.joint.given_past, thetas, start, stop)
        return terms + self._jacobian(np.arange(start, stop))

    def _joint_loglik(
        self, joint: JointLikelihood, thetas: Array, held_out: IntArray | None
    ) -> Array:
        if not len(thetas):
            return np.empty(0)
        units = self._all_units(thetas)
        if held_out is None or not len(held_out):
            return self._in_batches(joint.whole, thetas) + float(self._jacobian(units).sum())
        if len(held_out) == 1 and joint.why_not_several:  # the rest are the whole less this one
            own = self.given_kept(thetas, held_out)[:, 0]
            with np.errstate(invalid="ignore"):
                # Where a matrix is nearly singular the term is rounding error, and so would be a peak.
                nudged = np.where(self.layout.discrete, thetas, thetas * (1 - NUDGE))
                steady = np.abs(self.given_kept(nudged, held_out)[:, 0] - own) < MOST_WOBBLE
                return np.where(steady, self.data_loglik(thetas) - own, -np.inf)
        kept = np.delete(units, held_out)
        return self._in_batches(joint.marginal, thetas, kept) + float(self._jacobian(kept).sum())

    def _all_units(self, thetas: Array) -> IntArray:
        return np.arange(self.n_units or self.pointwise(thetas[:1]).shape[1])

    def _jacobian(self, units: IntArray) -> Array:
        known = None if self.observations is None else self.observations.log_jacobian
        return np.zeros(len(units)) if known is None else np.asarray(known[units])

    def _in_batches(self, method: Callable[..., Array], thetas: Array, *arguments: Any) -> Array:
        self._n_terms = len(self._all_units(thetas))
        size, parts = self._batch_size(MOST_BATCH_TERMS), []
        for start in range(0, len(thetas), size):
            stop_if_cancelled()
            with self.lock, np.errstate(all="ignore"):
                parts.append(method(thetas[start : start + size], *arguments))
        return np.concatenate(parts)

    def log_joint(self, thetas: Array, held_out: IntArray | None = None) -> Array:
        """`log_prior` plus `data_loglik` in one call, for a model that has `log_joint`."""
        assert self.abilities.log_joint is not None
        total = np.full(len(thetas), -np.inf)
        inside = self.layout.contains(thetas)
        if inside.any():
            with self.lock:
                total[inside] = self.abilities.log_joint(thetas[inside], held_out)
        if (
            self.observations is not None
            and (jacobian := self.observations.log_jacobian) is not None
        ):
            total += np.delete(jacobian, [] if held_out is None else held_out).sum()
        return total

    def log_prior(self, thetas: Array) -> Array:
        """(m, p) to (m,); -inf outside the bounds."""
        own = self.abilities.log_prior
        with self.lock, np.errstate(all="ignore"):
            if own is None:
                return self.layout.log_prior(thetas)
            total, inside = np.full(len(thetas), -np.inf), self.layout.contains(thetas)
            if inside.any():
                valid = thetas[inside]
                try:
                    values = np.asarray(own(valid) if self.vectorized else [own(t) for t in valid])
                except IndexError:
                    self.refuse_names(own, valid)
                    raise
                constant = self.vectorized and values.ndim == 0 and own(valid[:1]) == values
                if values.size != len(valid) and not constant:
                    raise InputError(
                        f"{self.name}.log_prior gave shape {values.shape} for {len(valid)} values "
                        "of theta. Return one number for each, summed over the parameters."
                    )
                total[inside] = values.ravel()
            return total

    def gradient(self, free: Array) -> tuple[Array, Array]:
        """Of the data term and of the log prior, for a model that has `gradient`."""
        assert self.abilities.gradient is not None
        with self.lock, np.errstate(all="ignore"):
            return self.abilities.gradient(np.array(free))

    def refuse_names(self, function: Callable[[Array], Any], thetas: Array) -> None:
        """Raises a clearer error if a method of the model has failed by writing theta["name"]."""
        theta = np.array(thetas[:1] if self.vectorized else thetas[0], dtype=float)
        refuse_names(function, theta, self.layout, self.name)

    def _batch_size(self, most_terms: int) -> int:
        if self._n_terms is None:  # a first call with one row exposes swapped axes, whatever n is
            return 1
        wanted = (self.vectorized and self.abilities.batch_size) or BATCH_TERMS // self._n_terms
        return int(max(1, min(wanted, most_terms // self._n_terms)))

    @np.errstate(all="ignore")
    def _evaluate(self, thetas: Array) -> Array:
        function = self.model.pointwise_data_loglik
        if self.joint:
            terms = self.joint.conditionals(thetas, self.n_units)
            self._n_terms = terms.shape[1]
        elif self.vectorized:
            terms = self._checked(self._call_on_batch(thetas), (len(thetas),))
        else:
            first = self._checked(function(thetas[0]), ())
            terms = first[None]
            if len(thetas) > 1:
                terms = np.empty((len(thetas), len(first)))
                terms[0] = first
                for row in range(1, len(thetas)):
                    terms[row] = self._checked(function(thetas[row]), ())
        if self.observations is not None and self.observations.log_jacobian is not None:
            return terms + self.observations.log_jacobian
        return terms

    def _call_on_batch(self, thetas: Array) -> Any:
        try:
            return self.model.pointwise_data_loglik(thetas)
        except (IndexError, TypeError, ValueError) as error:
            if self._n_terms is not None or isinstance(error, InputError):
                raise
            self.model.pointwise_data_loglik(thetas[0])  # raises too, unless batches are the cause
            raise InputError(
                f"{self.name} has vectorized = True, but takes only one theta: on a batch it raised "
                f"{error!r}. A batch is (m, p), so use theta[..., 0, None], with the data as NumPy "
                "arrays; or remove vectorized."
            ) from error

    def _checked(self, result: Any, batch: tuple[int, ...]) -> Array:
        plain = type(result) is np.ndarray and result.dtype == np.float64
        if plain and result.shape == (*batch, self._n_terms):
            return result  # type: ignore[no-any-return]
        if np.iscomplexobj(result):
            raise InputError(
                f"{self.name}.pointwise_data_loglik gave complex numbers. Return reals."
            )
        terms = np.asarray(unmasked(result), float)
        n = self.n_units
        padded = term_rules.observed_columns(terms, self.observations) if terms.ndim else None
        # Abilities that take positions would count the padding.
        by_position = ("subset", "without", "sample", "log_joint")
        if padded is not None and not any(getattr(self.abilities, a) for a in by_position):
            terms = terms[..., padded]
        fits = terms.ndim == len(batch) + 1 and terms.shape[:-1] == batch and terms.size > 0
        if not fits or n not in (None, terms.shape[-1]):
            wanted = str((*batch, n or "n")).replace("'", "")
            remedy = "Return one term for each unit, in a flat array, and do not sum them."
            if self.observations is not None and len(self.observations.omitted):
                remedy += " Leave out the rows that were omitted as missing."
            if self.vectorized:
                remedy += " With vectorized = True, theta is (m, p): use theta[..., 0, None]."
            if self.observations is not None and self.observations.values.ndim > 1:
                remedy += " Each row of the observations is a unit; ravel them to score each value."
            raise InputError(
                f"{self.name}.pointwise_data_loglik gave shape {terms.shape}, where {wanted} is "
                f"needed. {remedy}"
            )
        self._n_terms = terms.shape[-1]
        return terms


def check_observations(observations: Any) -> Observations | None:
    if observations is None:
        return None
    if not isinstance(observations, Observations):
        raise InputError(
            f"observations is a {type(observations).__name__}. Wrap the data: mc.Observations(y)."
        )
    if not len(observations):
        raise InputError("There are no observations. Give at least one that is not missing.")
    return observations


def _unaware_of_counts(abilities: Abilities, counts: IntArray) -> tuple[str, ...]:
    """The abilities that add up the terms themselves, and so may count each row once."""
    own = getattr(abilities.observations, "counts", None)
    summing = ("gradient", "optimise", "log_joint", "without")
    return summing if np.array_equal(own, counts) else (*summing, "sample", "repeated")  # type: ignore[arg-type]


def _check_members(model: object) -> None:
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class. Make a model of it: {model.__name__}(...).")
    missing = [name for name in ("parameters", "pointwise_data_loglik") if not hasattr(model, name)]
    if missing:
        raise InputError(
            f"This {type(model).__name__} is not an IModel: it has no {' and no '.join(missing)}. "
            "For an existing fit, use BayesianAnalysis.from_loglik or an adapter such as from_pymc."
        )


def _why_not_normalised(claims: Guarantees, parameters: list[Parameter], coded: bool) -> str | None:
    if claims.unseen_prior:
        return "The prior cannot be inspected, so its constant is not known."
    if claims.proper_prior is False:
        return "The prior is not known to be proper. Give every parameter a proper one."
    if coded:
        return (
            "The prior is coded in log_prior, where a missing constant would not show. If it "
            "integrates to 1, give the model guarantees = mc.Guarantees(normalised_prior=True)."
        )
    return next(filter(None, (p.why_not_normalised for p in parameters)), None)


def _first(claim: Any, otherwise: Any) -> Any:
    return otherwise if claim is None else claim


def _is_flat(prior: Any) -> bool:
    family = getattr(getattr(prior, "dist", None), "name", type(prior).__name__)
    return prior is None or family.lower() == "uniform"
