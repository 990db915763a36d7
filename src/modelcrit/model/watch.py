"""Notices data that change between making a lazy analysis and using it.

It goes by behaviour: the model's own terms at one point. So it sees an edit to anything that the
model reads there, of any type and wherever it is kept, and ignores whatever the model does not read.
"""

import contextlib
from collections.abc import Iterator
from concurrent.futures import CancelledError

import numpy as np

from modelcrit.arrays import Array
from modelcrit.errors import InputError, count
from modelcrit.model.density import free_start
from modelcrit.model.evaluator import Evaluator

# From the start, in free coordinates. The first is nearly always enough; the others are for a model
# under which the data are impossible there, and whose terms would then hide an edit.
PROBE_OFFSETS = (0.3, -0.3, 3.0, -3.0, 12.0, -12.0)
ROUNDING = 1e-11  # relative; another processor may sum in another order
NOISE_MARGIN = 100  # times what a model differs from itself, if it simulates or starts warm
GOLDEN_RATIO = 0.6180339887498949


class ModelWatch:
    """Evaluates the model now, and holds it to that later.

    Args:
        at: A value of theta that is known to be valid, such as a draw.
        prior: Whether the prior bears on the results too.
    """

    def __init__(
        self, evaluator: Evaluator, at: Array | None = None, *, prior: bool = True
    ) -> None:
        self._evaluator, self._with_prior = evaluator, prior
        self._point: Array | None = None
        self._seen = np.empty(0)
        self.aim(at)

    def aim(self, at: Array | None) -> None:
        """Moves the probe to a given point, or to the first of its own where all terms are finite."""
        if self._evaluator.abilities.immutable:
            return
        most_finite = -1
        for point in self._own_points() if at is None else [np.array(at)]:
            seen = self._evaluate(point)
            if seen is not None and (finite := int(np.isfinite(seen).sum())) > most_finite:
                self._point, self._seen, most_finite = point, seen, finite
                if finite == len(seen):
                    return

    def _own_points(self) -> Iterator[Array]:
        """No coordinate is 0 or equal to another, since a zero coefficient hides its predictor."""
        layout = self._evaluator.layout
        with (
            contextlib.suppress(InputError),
            np.errstate(all="ignore"),
        ):  # it is raised on first use
            transform = self._evaluator.transform(within_prior=self._with_prior)
            start = free_start(layout, transform)
            uneven = 0.5 + np.arange(1, transform.n_free + 1) * GOLDEN_RATIO % 1
            points = transform.to_natural(start + np.outer(PROBE_OFFSETS, uneven))
            return iter(np.where(layout.discrete, points.round(), points))
        return iter(())

    def _evaluate(self, point: Array) -> Array | None:
        """The terms and then the log prior, or None if the model raises."""
        try:
            terms = self._evaluator.pointwise(point[None])[0]
            coded = self._with_prior and self._evaluator.abilities.log_prior is not None
            return np.append(terms, self._evaluator.log_prior(point[None]) if coded else 0.0)
        except CancelledError:
            raise
        except Exception:  # the work itself reports a model that is broken
            return None

    def _change(self) -> str | None:
        if self._point is None:
            return None
        now = self._evaluate(self._point)
        if now is None or now.shape != self._seen.shape:
            return "the model can no longer be evaluated as it was"
        if np.array_equal(now, self._seen):
            return None
        differs = ~np.isclose(now, self._seen, rtol=ROUNDING, atol=0, equal_nan=True)
        if differs.any():
            self._evaluate(np.where(self._evaluator.layout.discrete, 1, 1.001) * self._point)
            again = self._evaluate(self._point)
            with np.errstate(invalid="ignore"):
                noise = 0 if again is None else np.nan_to_num(abs(again - now), posinf=0).max()
                differs &= ~(abs(now - self._seen) <= NOISE_MARGIN * noise)
        if differs[:-1].any():
            return f"{count(int(differs[:-1].sum()), 'term')} changed, first that of unit {differs.argmax()}"
        return "its prior changed" if differs[-1] else None

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Surrounds work on the model."""
        if change := self._change():
            raise InputError(
                f"The data of {self._evaluator.name} changed after the analysis was made ({change}), "
                "so its results would be of other data. Undo the change or make a new analysis, and "
                "give each model its own copy of the data."
            )
        yield
