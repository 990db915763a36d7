"""Lets objects that hold PyTensor graphs go through plain `pickle`, and so to other processes."""

import io
import pickle
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import attrs
import cloudpickle
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort


class HoldsGraphs:
    """Cached properties are left behind, and made again where they are needed."""

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        # With the nodes first and in order, pickle never has to recurse down a deep graph.
        _Pickler(file).dump((list(toposort(list(_graphs_in(self)))), self))
        return _load, (file.getvalue(),)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps nested holders in one stream, so that their graphs go on sharing their inputs."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, HoldsGraphs):
            return object.__new__, (type(value),), _state(value)
        return super().reducer_override(value)


def _load(data: bytes) -> Any:
    return pickle.loads(data)[1]


def _state(holder: HoldsGraphs) -> dict[str, Any]:
    return {
        name: value
        for name, value in list(vars(holder).items())
        if not isinstance(getattr(type(holder), name, None), cached_property)
    }


def _graphs_in(value: Any) -> Iterator[Variable]:
    if isinstance(value, HoldsGraphs):
        value = _state(value)
    elif attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, Variable):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _graphs_in(item)
