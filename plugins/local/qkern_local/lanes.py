"""A Numba type that holds several complex numbers in vector registers, on any CPU that LLVM supports.

Numba's own vectoriser gives up on the short, interleaved loops of the lowest qubits; this type makes them explicit.
A buffer is a C-ordered real array of shape ``(2, length)``: the real parts, then the imaginary parts. A flat buffer
holds vectors of twice the usual length, each as its real parts and then its imaginary parts.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
"""The numbers in a vector in double precision. In single precision there are twice as many."""
_INDEX = ir.IntType(32)
_FUSED = ("contract", "reassoc")

_Emit = Callable[..., Any]

inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
"""Compiles a function that only compiled code calls."""
inlined = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", forceinline=True)
"""The same, for a function that is copied into each caller, where constant arguments simplify it."""
entry = njit(cache=True, nogil=True, no_cfunc_wrapper=True, error_model="numpy")
"""Compiles a function that Python calls. It is cached on disk and releases the GIL."""
entry_in_place = njit(cache=True, nogil=True, no_cfunc_wrapper=True, error_model="numpy", _nrt=False)
"""The same for code that allocates nothing. It need not count references to arrays, which is slow for small ones."""


class Lanes(types.Type):
    """``count`` complex numbers whose parts are of type ``real``: by default as many as 512 bits hold."""

    def __init__(self, real: Any, count: int | None = None) -> None:
        self.real, self.count = real, count or LANES * 64 // real.bitwidth
        super().__init__(f"Lanes({real}, {self.count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        vector = ir.VectorType(manager.lookup(lanes.real).get_value_type(), lanes.count)
        super().__init__(manager, lanes, ir.LiteralStructType([vector, vector]))


def _lowering(emit: _Emit) -> _Emit:
    """Lets ``emit(builder, *arguments)`` take and return complex values as pairs, and buffers as array structs."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def opened(kind: Any, value: Any) -> Any:
            if isinstance(kind, Lanes | types.Complex):
                return [builder.extract_value(value, part) for part in range(2)]
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value)
            return context.cast(builder, value, kind, types.int64)

        result = emit(builder, *map(opened, signature.args, values))
        if not isinstance(result, list):
            return context.get_dummy_value() if result is None else result
        packed = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        return builder.insert_value(builder.insert_value(packed, result[0], 0), result[1], 1)

    return lower


def _lanes_of(buffer: Any) -> Lanes:
    return Lanes(buffer.dtype, 2 * LANES if buffer.ndim == 1 else None)


def _pointers(builder: Any, buffer: Any, index: Any, count: int) -> list[Any]:
    """The addresses of the real and the imaginary part of a number."""
    gap = index.type(count) if buffer.shape.type.count == 1 else builder.extract_value(buffer.shape, 1)
    return [builder.gep(buffer.data, [offset]) for offset in (index, builder.add(index, gap))]


def _vector_pointers(builder: Any, buffer: Any, index: Any, count: int) -> list[Any]:
    vector = ir.VectorType(buffer.data.type.pointee, count).as_pointer()
    return [builder.bitcast(pointer, vector) for pointer in _pointers(builder, buffer, index, count)]


def _splat(builder: Any, parts: Any, count: int) -> list[Any]:
    empty = ir.Constant(ir.VectorType(parts[0].type, count), ir.Undefined)
    return [_shuffled(builder, builder.insert_element(empty, part, _INDEX(0)), [0] * count) for part in parts]


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


def _exchanged(builder: Any, vector: Any, bit: int) -> Any:
    return _shuffled(builder, vector, [(lane ^ bit) % vector.type.count for lane in range(vector.type.count)])


@intrinsic
def lane_count(_: Any, buffer: Any) -> Any:
    """How many amplitudes of a buffer make a vector. It is a constant for the compiler."""
    return types.int64(buffer), _lowering(lambda builder, _: ir.IntType(64)(Lanes(buffer.dtype).count))


@intrinsic
def load(_: Any, buffer: Any, index: Any) -> Any:
    """The vector of amplitudes from ``index``."""
    lanes = _lanes_of(buffer)

    def emit(builder: Any, array: Any, offset: Any) -> Any:
        return [builder.load(pointer, align=4) for pointer in _vector_pointers(builder, array, offset, lanes.count)]

    return lanes(buffer, index), _lowering(emit)


@intrinsic
def store(_: Any, buffer: Any, index: Any, value: Any) -> Any:
    """Write a vector of amplitudes from ``index``."""

    def emit(builder: Any, array: Any, offset: Any, parts: Any) -> None:
        for part, pointer in zip(parts, _vector_pointers(builder, array, offset, value.count), strict=True):
            builder.store(part, pointer, align=4)

    return types.void(buffer, index, value), _lowering(emit)


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """A complex number in every lane."""
    lanes = Lanes(number.underlying_float)
    return lanes(number), _lowering(lambda builder, parts: _splat(builder, parts, lanes.count))


@intrinsic
def load_one(_: Any, buffer: Any, index: Any) -> Any:
    """The number at ``index`` in every lane."""
    lanes = _lanes_of(buffer)

    def emit(builder: Any, array: Any, offset: Any) -> Any:
        return _splat(builder, [*map(builder.load, _pointers(builder, array, offset, lanes.count))], lanes.count)

    return lanes(buffer, index), _lowering(emit)


@intrinsic
def prefetch(_: Any, buffer: Any, index: Any) -> Any:
    """Ask for the cache line at ``index``, which may lie past the end."""

    def emit(builder: Any, array: Any, offset: Any) -> None:
        pointer = builder.bitcast(builder.gep(array.data, [offset]), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[_INDEX] * 3])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind), [pointer, *map(_INDEX, (0, 2, 1))]
        )

    return types.void(buffer, index), _lowering(emit)


@intrinsic
def choose(_: Any, bits: Any, where_set: Any, elsewhere: Any) -> Any:
    """Lane ``k`` of ``where_set`` if bit ``k`` of ``bits`` is set, else of ``elsewhere``."""

    def emit(builder: Any, word: Any, first: Any, second: Any) -> Any:
        count = where_set.count
        mask = builder.bitcast(builder.trunc(word, ir.IntType(count)), ir.VectorType(ir.IntType(1), count))
        return [builder.select(mask, *parts) for parts in zip(first, second, strict=True)]

    return where_set(bits, where_set, elsewhere), _lowering(emit)


@intrinsic(prefer_literal=True)
def partner(_: Any, value: Any, bit: Any) -> Any:
    """Lane ``k ^ bit`` in lane ``k``, for a constant ``bit``."""

    def emit(builder: Any, parts: Any, _: Any) -> Any:
        return [_exchanged(builder, part, bit.literal_value) for part in parts]

    return value(value, bit), _lowering(emit)


@intrinsic
def conjugate(_: Any, value: Any) -> Any:
    """The complex conjugates."""
    return value(value), _lowering(lambda builder, parts: [parts[0], builder.fneg(parts[1])])


@intrinsic
def widen(_: Any, value: Any) -> Any:
    """The same numbers in double precision, which long sums need."""
    vector = ir.VectorType(ir.DoubleType(), value.count)
    return Lanes(types.float64, value.count)(value), _lowering(
        lambda builder, parts: [builder.fpext(x, vector) for x in parts]
    )


@intrinsic
def zeros_like(_: Any, value: Any) -> Any:
    """Zero in every lane."""
    return value(value), _lowering(lambda builder, parts: [part.type(None) for part in parts])


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, parts: Any) -> Any:
        for bit in (bit for bit in (8, 4, 2, 1) if bit < value.count):
            parts = [builder.fadd(part, _exchanged(builder, part, bit)) for part in parts]
        return [builder.extract_element(part, _INDEX(0)) for part in parts]

    number = types.complex128 if value.real == types.float64 else types.complex64
    return number(value), _lowering(emit)


@intrinsic
def parity(_: Any, word: Any) -> Any:
    """1 if an odd number of bits is set, else 0."""
    return types.int64(word), _lowering(lambda builder, bits: builder.and_(builder.ctpop(bits), bits.type(1)))


def _plus_product(builder: Any, start: Any, a: Any, x: Any, real: bool = False) -> Any:
    def plus(total: Any, left: Any, right: Any) -> Any:
        return builder.fadd(total, builder.fmul(left, right, flags=("contract",)), flags=("contract",))

    parts = [plus(start[part], a[0], x[part]) for part in range(2)]
    return parts if real else [plus(parts[0], builder.fneg(a[1]), x[1]), plus(parts[1], a[1], x[0])]


@intrinsic
def plus_product(_: Any, start: Any, a: Any, x: Any) -> Any:
    """``start + a * x``, as four fused multiplications and additions."""
    return x(start, a, x), _lowering(_plus_product)


@intrinsic(prefer_literal=True)
def mix(_: Any, real: Any, a: Any, x: Any, b: Any, y: Any) -> Any:
    """``a * x + b * y``, with half the work where the constant ``real`` promises that ``a`` and ``b`` are real."""

    def emit(builder: Any, flag: Any, a: Any, x: Any, b: Any, y: Any) -> Any:
        first = [builder.fmul(a[0], part) for part in x] if real.literal_value else _multiply(builder, a, x)
        return _plus_product(builder, first, b, y, real.literal_value)

    return x(real, a, x, b, y), _lowering(emit)


def _add(builder: Any, x: Any, y: Any) -> Any:
    return [builder.fadd(*parts, flags=_FUSED) for parts in zip(x, y, strict=True)]


def _multiply(builder: Any, x: Any, y: Any) -> Any:
    (rr, ri), (ir_, ii) = ([builder.fmul(left, right, flags=_FUSED) for right in y] for left in x)
    return [builder.fsub(rr, ii, flags=_FUSED), builder.fadd(ri, ir_, flags=_FUSED)]


for _operator, _emit in (operator.add, _add), (operator.mul, _multiply):
    type_callable(_operator)(lambda _: lambda x, y: x if isinstance(x, Lanes) and x == y else None)
    lower_builtin(_operator, Lanes, Lanes)(_lowering(_emit))
