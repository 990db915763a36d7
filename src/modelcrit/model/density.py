"""A model's log density in unconstrained coordinates, for the optimiser, sampler and repair."""

from collections.abc import Callable, Sequence

import numpy as np

from modelcrit.arrays import Array, IntArray
from modelcrit.errors import InputError, listing
from modelcrit.model.abilities import Transform
from modelcrit.model.evaluator import Evaluator
from modelcrit.model.parameter import Layout


class Density:
    """The data term, with or without the prior, the Jacobian and some units.

    A search visits absurd values, where a model may raise instead of returning -inf. Such a point
    gets NaN, and the error is kept in `last_error` to be shown if no point works.
    """

    def __init__(
        self, evaluator: Evaluator, *, prior: bool, jacobian: bool, held_out: IntArray | None = None
    ) -> None:
        if evaluator.condensed:  # each set of tied units is then scored once
            evaluator, place = evaluator.condensed
            held_out = None if held_out is None else place[held_out]
        self.evaluator, self.held_out = evaluator, held_out
        self.prior, self.jacobian = prior, jacobian
        self.transform = evaluator.transform(within_prior=prior)
        self.n_free = self.transform.n_free
        self.last_error: Exception | None = None

    @np.errstate(all="ignore")
    def __call__(self, free: Array) -> Array:
        """(m, n_free) to (m,). A value may be -inf, +inf or NaN."""
        total = self.at_natural(self.transform.to_natural(free))
        if self.jacobian:
            total = np.where(total == -np.inf, total, total + self.transform.log_jacobian(free))
        return total

    def terms(self, free: Array) -> Array:
        """(m, n_free) to (m, k): each unit's term, then any from the prior and the Jacobian."""
        if self.evaluator.joint:  # conditionals are no parts of a sum
            return self(free)[:, None]
        with np.errstate(all="ignore"):
            thetas = self.transform.to_natural(free)
            rest = self.log_prior(thetas)
            valid = rest > -np.inf
            if self.jacobian:
                rest += self.transform.log_jacobian(free)
            terms = self._guarded(self.evaluator.pointwise, thetas[valid], self.evaluator.n_units)
        if self.evaluator.counts is not None:
            copies = self.evaluator.copies_without(self.held_out)
            terms = np.where(copies > 0, terms, 0) * copies
        elif self.held_out is not None:
            terms[:, self.held_out] = 0
        if not valid.all():
            terms, known = np.full((len(free), terms.shape[1]), -np.inf), terms
            terms[valid] = known
        return np.column_stack([terms, rest]) if self.prior or self.jacobian else terms

    def at_natural(self, thetas: Array) -> Array:
        """(m, p) to (m,), with no Jacobian."""
        if self.prior and self.evaluator.abilities.log_joint is not None:
            return self._guarded(lambda rows: self.evaluator.log_joint(rows, self.held_out), thetas)
        total = self.log_prior(thetas)
        if (valid := total > -np.inf).all() and len(thetas):
            return total + self._guarded(self._data_loglik, thetas)
        if valid.any():
            total[valid] += self._guarded(self._data_loglik, thetas[valid])
        return total

    def log_prior(self, thetas: Array) -> Array:
        """(m, p) to (m,): -inf outside the bounds, and 0 within them if the prior is left out."""
        valid = self.evaluator.layout.contains(thetas)
        total = np.where(valid, 0.0, -np.inf)
        if self.prior and valid.any():
            total[valid] = self._guarded(self.evaluator.log_prior, thetas[valid])
        return total

    def _data_loglik(self, thetas: Array) -> Array:
        return self.evaluator.data_loglik(thetas, self.held_out)

    def _guarded(
        self, function: Callable[[Array], Array], thetas: Array, width: int | None = None
    ) -> Array:
        try:
            return function(thetas)
        except InputError:
            raise
        except (ArithmeticError, ValueError, np.linalg.LinAlgError) as error:
            self.last_error = error
        if len(thetas) == 1:
            return np.full((1, width) if width else 1, np.nan)
        return np.concatenate(
            [self._guarded(function, half, width) for half in np.array_split(thetas, 2)]
        )

    @property
    def has_gradient(self) -> bool:
        whole = self.held_out is None and not self.jacobian
        return whole and self.evaluator.abilities.gradient is not None

    def gradient(self, free: Array) -> Array:
        """(m, n_free) to (m, n_free), where `has_gradient`."""
        gradient = self.evaluator.abilities.gradient
        assert gradient is not None
        with self.evaluator.lock, np.errstate(all="ignore"):
            if len(free) > 1 and getattr(self.evaluator.model, "batched_gradient", False):
                data, prior = gradient(np.array(free))
                return np.asarray(np.add(data, prior) if self.prior else data, dtype=float)
            parts = [gradient(np.array(point)) for point in free]
            return np.array(
                [np.add(*pair) if self.prior else pair[0] for pair in parts], dtype=float
            )

    def names(self, coordinates: Sequence[int] | IntArray) -> str:
        """The parameters that these free coordinates move, for a message."""
        step = np.isin(np.arange(self.n_free), coordinates)
        moved = np.not_equal(*self.transform.to_natural(np.outer([0, 1], step) + 0.1))
        return listing(np.compress(moved, self.evaluator.layout.names).tolist())

    def start(self) -> Array:
        return free_start(self.evaluator.layout, self.transform)


@np.errstate(all="ignore")
def free_start(layout: Layout, transform: Transform) -> Array:
    """The initial values or prior medians in free coordinates; 0 where there is none."""
    guess, origin = layout.guess(), transform.to_natural(np.zeros((1, transform.n_free)))
    free = transform.to_free(np.where(np.isnan(guess), origin, guess))[0]
    return np.where(np.isfinite(free), free, 0.0)
