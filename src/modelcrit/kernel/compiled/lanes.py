"""Eight float64 values that compiled code treats as one number.

LLVM maps them to whatever vector registers the processor has. Writing the lanes out, and not
leaving them to the auto-vectoriser, fixes the order of every sum, and gives us a vector `exp`.
Lanes support + - * / with each other and with scalars. Loads and stores take a flat index into a
contiguous array and check no bounds: buffers are padded to a whole number of lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

WIDTH = 8
SMALL = math.log(2) / 2
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOATS, _INTEGERS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(_INT64, WIDTH)
_FUSE = ("contract",)  # a * b + c may be one instruction


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
extending.register_model(_LanesType)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _FLOATS)
)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(picks))(picks))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, _INT32(0))
    return _shuffle(builder, first, first, [0] * WIDTH)


def _on_lanes(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that repeats scalar arguments in every lane, then calls `emit`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *pair) for pair in pairs))

    return generate


def _unary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return extending.intrinsic(lambda _, a: (result(a), _on_lanes(emit)))


def _define_operator(function: Any, instruction: str) -> None:
    generate = _on_lanes(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))
    extending.type_callable(function)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
    for kinds in (_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES):
        extending.lower_builtin(function, *kinds)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, "i" + _name), _instruction)


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    data = context.data_model_manager[signature.args[0]].get(builder, values[0], "data")
    return builder.bitcast(builder.gep(data, [values[1]]), pointee.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
        loaded = builder.load(_address(context, builder, signature, values, stored), align=1)
        return loaded if array.dtype == types.float64 else builder.fpext(loaded, _FLOATS)

    return _LANES(array, types.intp), generate


def _load_one(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_address(context, builder, signature, values, ir.DoubleType()))
        return _as_lanes(context, builder, value, types.float64)

    return _LANES(array, types.intp), generate


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, _FLOATS), align=1)

    return types.none(array, types.intp, _LANES), generate


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = _address(context, builder, signature, values, ir.IntType(8))
        builder.call(function, [pointer, _INT32(0), _INT32(2), _INT32(1)])  # read, to level 2, data

    return types.none(array, types.intp), generate


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _choice(on_floats: Callable[..., Any], comparison: str) -> Any:
    """Serves scalars too, because each use of the built-in min and max adds to compile time."""

    def choose(typing: Any, a: Any, b: Any) -> Any:
        if _LANES in (a, b):
            return _LANES(a, b), _on_lanes(on_floats)
        kind = typing.unify_pairs(a, b)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if isinstance(kind, types.Float):
                return on_floats(builder, *values)
            return builder.select(builder.icmp_signed(comparison, *values), *values)

        return kind(kind, kind), generate

    return extending.intrinsic(choose)


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        for step in 4, 2, 1:
            partners = _shuffle(builder, lanes, lanes, [lane ^ step for lane in range(WIDTH)])
            lanes = combine(builder, lanes, partners)
        return builder.extract_element(lanes, _INT32(0))

    return _unary(emit, types.float64)


def _less_bits(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH)), _INT64)


def _lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), generate


def _transpose(_: Any, rows: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = cgutils.unpack_tuple(builder, values[0])
        for step in 1, 2, 4:  # exchange the off-diagonal blocks of each size
            upper = [i - step + WIDTH if i & step else i for i in range(WIDTH)]
            lower = [pick + step for pick in upper]
            lanes = [
                _shuffle(builder, lanes[i & ~step], lanes[i | step], lower if i & step else upper)
                for i in range(WIDTH)
            ]
        return context.make_tuple(builder, rows, lanes)

    return rows(rows), generate


def _times_minus_i(builder: Any, a: Any) -> Any:
    return _shuffle(builder, a, builder.fneg(a), [4, 5, 6, 7, 8, 9, 10, 11])


def _constant(value: float) -> Any:
    return _INTEGERS([value] * WIDTH) if isinstance(value, int) else _FLOATS([value] * WIDTH)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = _constant(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _multiply_add(builder, value, x, _constant(coefficient))
    return value


# exp on [-ln 2 / 2, ln 2 / 2], to 3e-16: the polynomial through its values at 11 Chebyshev nodes.
_EXP_SERIES = [
    1.0,
    1.0000000000000067,
    0.5000000000000006,
    0.16666666666554314,
    0.041666666666573066,
    0.008333333385699212,
    0.001388888893251478,
    0.00019841170230570286,
    2.480150431378554e-05,
    2.764019739169484e-06,
    2.7626371065696354e-07,
]
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits


def _cosh(builder: Any, x: Any) -> Any:
    return _polynomial(builder, builder.fmul(x, x), _EXP_SERIES[0::2])


def _coshm1(builder: Any, x: Any) -> Any:
    square = builder.fmul(x, x)
    return builder.fmul(_polynomial(builder, square, _EXP_SERIES[2::2]), square)


def _sinh(builder: Any, x: Any) -> Any:
    odd = _polynomial(builder, builder.fmul(x, x), _EXP_SERIES[1::2])
    return builder.fmul(odd, x, flags=_FUSE)


def _exp(builder: Any, x: Any) -> Any:
    """exp(x) = 2^n exp(x - n ln 2), for x up to 709. Below -708 it stays at exp(-708)."""
    x = _maximum(builder, x, _constant(-708.0))
    rounded = _multiply_add(builder, x, _constant(1 / math.log(2)), _constant(_ROUNDER))
    n = builder.fsub(rounded, _constant(_ROUNDER))
    rest = _multiply_add(builder, n, _constant(-math.log(2)), x)
    series = builder.fadd(_sinh(builder, rest), _cosh(builder, rest), flags=_FUSE)
    exponent = builder.shl(builder.bitcast(rounded, _INTEGERS), _constant(52))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)


def _log(builder: Any, x: Any) -> Any:
    """log(x) = n ln 2 + 2 artanh((m - 1) / (m + 1)) for x = 2^n m, positive and finite."""
    bits = builder.bitcast(x, _INTEGERS)
    root_half = builder.bitcast(_constant(math.sqrt(0.5)), _INTEGERS)
    n = builder.ashr(builder.sub(bits, root_half), _constant(52))
    m = builder.bitcast(builder.sub(bits, builder.shl(n, _constant(52))), _FLOATS)
    z = builder.fdiv(builder.fsub(m, _constant(1.0)), builder.fadd(m, _constant(1.0)))
    series = _polynomial(builder, builder.fmul(z, z), [2 / odd for odd in range(1, 21, 2)])
    n = builder.sitofp(builder.trunc(n, ir.VectorType(_INT32, WIDTH)), _FLOATS)
    return _multiply_add(builder, n, _constant(math.log(2)), builder.fmul(z, series))


load = extending.intrinsic(_load)  # (array, index); widens float32
load_one = extending.intrinsic(_load_one)  # (array, index), into every lane
store = extending.intrinsic(_store)  # (array, index, lanes)
prefetch = extending.intrinsic(_prefetch)  # (array, index): a hint, safe at any index
repeat = _unary(lambda builder, scalar: scalar)
minimum, maximum = _choice(_minimum, "<"), _choice(_maximum, ">")
exp, log = _unary(_exp), _unary(_log)
small_coshm1, small_sinh = _unary(_coshm1), _unary(_sinh)  # cosh - 1 and sinh, for |x| <= SMALL
total = _reduction(lambda builder, a, b: builder.fadd(a, b))
least, greatest = _reduction(_minimum), _reduction(_maximum)
# bit i is set where a[i] < b[i]
less_bits = extending.intrinsic(lambda _, a, b: (types.int64(a, b), _on_lanes(_less_bits)))
lowest_bit = extending.intrinsic(_lowest_bit)  # the position of a nonzero integer's lowest set bit
times_minus_i = _unary(_times_minus_i)  # four complex numbers: real parts, then imaginary parts
transpose = extending.intrinsic(_transpose)  # a tuple of eight lanes, as the rows of a matrix
