"""Notices data that change between making a lazy analysis and using it."""

import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from modelcrit.errors import InputError, listing
from modelcrit.model.evaluator import Evaluator
from modelcrit.model.holdings import held_values

WHOLE_VALUES = 2**20  # up to this many values, all are read
SPOT_VALUES = 1024
SCATTERED_READS = 16  # in a mapped file, each may bring in megabytes


@functools.lru_cache(maxsize=16)
def _spots(shape: tuple[int, ...]) -> tuple[np.ndarray[Any, Any], ...]:
    size = math.prod(shape)
    # Multiples of the golden ratio spread evenly and share no period with the shape.
    spots = (np.arange(SPOT_VALUES) * 0.6180339887498949 % 1 * size).astype(np.intp)
    return np.unravel_index(np.append(np.sort(spots), size - 1), shape)


def fingerprint(
    array: np.ndarray[Any, Any],
    whole_values: int = WHOLE_VALUES,
    release: Callable[[], None] | None = None,
) -> int:
    """A checksum of all the values, or of a spread of them if there are many.

    For a mapped file, `release` drops the pages, and is called after every few scattered reads.
    """
    checksum = zlib.crc32(str(array.shape).encode())
    step = SCATTERED_READS if release else whole_values
    for seen in [array] if array.size <= whole_values else _spread(array, whole_values, step):
        checksum = zlib.crc32(seen.tobytes(), checksum)
        if release:
            release()
    return checksum


def _spread(array: np.ndarray[Any, Any], most: int, step: int) -> Iterator[np.ndarray[Any, Any]]:
    spots = _spots(array.shape)
    for first in range(0, len(spots[0]), step):
        yield array[tuple(axis[first : first + step] for axis in spots)]
    if array.ndim > 1:  # one whole row and column catch an edit to any column or row
        yield array[(0,) * (array.ndim - 1)][:most]
        column = array[..., 0].flat
        yield from (
            column[first : first + step] for first in range(0, min(len(column), most), step)
        )


class ModelWatch:
    """Checks the numbers that a model holds, or that its likelihood reads from a script."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._model = evaluator, evaluator.model
        self._prints = _model_fingerprints(self._model)

    def _after_evaluating(self, coordinate: float) -> dict[str, int]:
        with contextlib.suppress(Exception):  # changed data may well break the model
            transform = self._evaluator.transform(within_prior=True)
            self._evaluator.pointwise(
                transform.to_natural(np.full((1, transform.n_free), coordinate))
            )
        return _model_fingerprints(self._model)

    def _changed(self) -> list[str]:
        now = _model_fingerprints(self._model)
        return [name for name, before in self._prints.items() if now.get(name) != before]

    def _forget(self, names: list[str]) -> None:
        self._prints = {name: p for name, p in self._prints.items() if name not in names}

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Surrounds work on the model. What evaluating it changes is its scratch, not its data."""
        if changed := self._changed():
            before, after = self._after_evaluating(0.3), self._after_evaluating(0.4)
            self._forget([name for name in changed if before.get(name) != after.get(name)])
            if changed := self._changed():
                raise InputError(
                    f"The data of {self._evaluator.name} ({listing(changed)}) changed after the "
                    "analysis was made, so its results would be of other data. Make a new analysis, "
                    "and give each model its own copy of the data. If the change does not affect "
                    "the model, pass on any draws with draws=fit.posterior."
                )
        try:
            yield
        finally:
            self._forget(self._changed())


def _model_fingerprints(model: object) -> dict[str, int]:
    prints: dict[str, int] = {}
    for name, array in held_values(model):
        prints[name] = hash((prints.get(name, 0), fingerprint(array)))
    return prints
