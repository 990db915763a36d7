"""Notices data that change between making a lazy analysis and using it."""

import contextlib
import inspect
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from modelcrit.errors import InputError, listing
from modelcrit.model.evaluator import Evaluator
from modelcrit.model.observations import Observations

WHOLE_VALUES = 2**20  # up to this many values, all are read
SPOT_VALUES = 1024


def fingerprint(array: np.ndarray[Any, Any], whole_values: int = WHOLE_VALUES) -> int:
    """A checksum of all the values, or of a spread of them if there are many."""
    seen = array
    if array.size > whole_values:
        # Multiples of the golden ratio spread evenly and share no period with the shape.
        spots = (np.arange(SPOT_VALUES) * 0.6180339887498949 % 1 * array.size).astype(np.intp)
        seen = array[np.unravel_index(np.append(np.sort(spots), array.size - 1), array.shape)]
        if array.ndim > 1:  # one whole row and column catch an edit to any column or row
            row, column = array[(0,) * (array.ndim - 1)], array[..., 0].ravel()
            seen = np.concatenate([seen, row[:whole_values], column[:whole_values]])
    return zlib.crc32(np.ascontiguousarray(seen).tobytes(), zlib.crc32(str(array.shape).encode()))


class ModelWatch:
    """Checks the numbers that a model holds, or that its likelihood reads from a script."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._model = evaluator, evaluator.model
        self._prints = _model_fingerprints(self._model)

    def _after_evaluating(self, coordinate: float) -> dict[str, int]:
        transform = self._evaluator.transform(within_prior=True)
        with contextlib.suppress(Exception):  # changed data may well break the model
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
                    f"The data of {self._evaluator.name} ({listing(changed)}) changed after the analysis was "
                    "made, so its results would be of other data. Make a new analysis, and give "
                    "each model its own copy of the data."
                )
        try:
            yield
        finally:
            self._forget(self._changed())


def _model_fingerprints(model: Any) -> dict[str, int]:
    held: dict[str, Any] = {}
    with contextlib.suppress(TypeError, ValueError):  # compiled functions cannot be inspected
        held |= _outer_names(model.pointwise_data_loglik)
    for owner in (*reversed(type(model).__mro__[:-1]), model):
        public = owner is model or owner.__module__ not in ("typing", "modelcrit.model.interface")
        members = getattr(owner, "__dict__", {}) if public else {}
        for name, value in list(members.items()):
            slot = inspect.ismemberdescriptor(value)
            if not name.startswith(("__", "_is_")):
                held[name] = getattr(model, name, None) if slot else value
    return dict(_fingerprints(held, "", depth=1))


def _outer_names(method: Any) -> dict[str, Any]:
    function = getattr(method, "__func__", method)
    if not inspect.isfunction(function):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    outer = inspect.getclosurevars(function).globals
    return {**outer, **{name: cell.cell_contents for name, cell in cells}}


def _fingerprints(held: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, int]]:
    for key, value in held.items():
        name = f"{prefix}{key}"
        if isinstance(value, Observations):  # immutable, so only a swap matters
            yield (
                name,
                fingerprint(value.lower, SPOT_VALUES) ^ fingerprint(value.upper, SPOT_VALUES) << 1,
            )
        elif hasattr(value, "columns") and hasattr(value, "to_numpy"):
            # Column by column, since adding a column to a data frame harms nothing.
            yield from _fingerprints({c: value[c].to_numpy() for c in value.columns}, f"{name}.", 0)
        elif (array := _numeric(value)) is not None:
            yield name, fingerprint(array)
        elif depth and isinstance(value, dict | list | tuple) and len(value) <= 100:
            items = value if isinstance(value, dict) else dict(enumerate(value))
            yield from _fingerprints(items, f"{name}.", depth - 1)


def _numeric(value: Any) -> np.ndarray[Any, Any] | None:
    if isinstance(value, list | tuple):
        numbers = bool(value) and isinstance(value[0], int | float | np.number)
        value = np.array(value if numbers and all(np.isscalar(v) for v in value) else None)
    elif type(value).__name__ == "Series":
        value = value.to_numpy()
    elif not isinstance(value, np.ndarray | np.number | int | float):
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "biuf" else None
