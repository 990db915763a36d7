"""Moves a choice of units from the end of a graph towards its data, so that no others are computed."""

import functools
from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot

from modelcrit_pymc.evaluation.rewrites import Graph


def restricted(term: Graph, index: Graph, parameters: Sequence[Graph], *, to_data: bool) -> Graph:
    """A graph equal to `term.ravel()[index]`.

    With `to_data`, matrix products and lookups are restricted too. That copies rows of the data,
    which pays only if the copy serves many draws.
    """
    varying = set(parameters)
    for node in toposort([term]):
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)

    @functools.cache
    def along(variable: Graph, axis: int) -> Graph:
        if variable.type.shape[axis] == 1:
            return variable
        node = variable.owner
        op = node.op if node and variable in varying and len(node.outputs) == 1 else None
        if isinstance(op, Elemwise):
            return op(*[along(x, axis) for x in node.inputs])
        if isinstance(op, DimShuffle):
            return op(along(node.inputs[0], op.new_order[axis]))
        if isinstance(op, CAReduce) and op.axis is not None:
            kept = [a for a in range(node.inputs[0].ndim) if a not in op.axis]
            return op(along(node.inputs[0], kept[axis]))
        if to_data and isinstance(op, Dot) and all(x.ndim == 2 for x in node.inputs):
            return op(*[along(x, axis) if i == axis else x for i, x in enumerate(node.inputs)])
        if to_data and axis == 0 and op is not None and _is_row_lookup(node):
            return node.inputs[0][along(node.inputs[1], 0)]
        return variable[(slice(None),) * axis + (index,)]

    if term.ndim != 1 or term.type.shape == (1,):
        return term.ravel()[index]
    return along(term, 0)


def _is_row_lookup(node: Graph) -> bool:
    """Whether the node is `table[rows]`, with a vector of whole numbers."""
    if type(node.op).__name__ not in ("AdvancedSubtensor", "AdvancedSubtensor1"):
        return False
    rows = node.inputs[-1]
    is_vector = isinstance(rows.type, pt.TensorType) and rows.ndim == 1 and "int" in rows.dtype
    return len(node.inputs) == 2 and is_vector and tuple(getattr(node.op, "idx_list", [0])) == (0,)
