"""Short float32 vectors for Numba's kernels, which LLVM keeps in the processor's registers.

Numba's own loops store every partial sum to memory, which halves the speed of a matrix product.
Nothing here checks bounds: a place is counted in elements from the start of a contiguous array.
An int16 array holds the bits of bfloat16 values, which NumPy has no type for.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from bmc.engine.kernels.sizes import LINE

_INT32 = ir.IntType(32)


def kernel(function: Callable[..., Any]) -> Any:
    """Compiled on first use and kept on disk. It lets go of Python's lock while it runs."""
    try:
        return njit(nogil=True, cache=True)(function)
    except RuntimeError:  # no folder can be written to
        return njit(nogil=True)(function)


inlined: Any = njit(forceinline=True)


@inlined
def scratch(size: int) -> np.ndarray:
    """Floats that start at a cache line."""
    floats = np.empty(size + LINE, np.float32)
    return floats[-(floats.ctypes.data // 4) % LINE :]


class Vector(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"Vector({length})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.length))


def _address(context: Any, builder: Any, signature: Any, values: Any, length: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    stored = ir.VectorType(context.get_data_type(signature.args[0].dtype), length)
    return builder.bitcast(builder.gep(data, [values[1]]), stored.as_pointer())


def _repeated(builder: Any, number: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, vector.count)(None))


def _add_product(builder: Any, total: Any, first: Any, second: Any) -> Any:
    return builder.fadd(total, builder.fmul(first, second, flags=["contract"]), flags=["contract"])


@intrinsic(prefer_literal=True)
def zeros(_: Any, length: Any) -> Any:
    """Here and below, a length must be a constant."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return Vector(length.literal_value)(length), emit


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, place: Any, length: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        found = builder.load(_address(context, builder, signature, values, vector.count), align=2)
        if array.dtype == types.int16:
            words = ir.VectorType(_INT32, vector.count)
            found = builder.bitcast(builder.shl(builder.zext(found, words), words(16)), vector)
        return found

    return Vector(length.literal_value)(array, types.intp, length), emit


@intrinsic
def store(_: Any, array: Any, place: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kept = values[2]
        if array.dtype == types.int16:  # rounded to the nearest, except that a NaN must not carry
            words = ir.VectorType(_INT32, vector.length)
            half = builder.select(builder.fcmp_ordered("ord", kept, kept), words(0x8000), words(0))
            high = builder.lshr(builder.add(builder.bitcast(kept, words), half), words(16))
            kept = builder.trunc(high, ir.VectorType(ir.IntType(16), vector.length))
        builder.store(kept, _address(context, builder, signature, values, vector.length), align=2)

    return types.void(array, types.intp, vector), emit


@intrinsic
def add_product(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """total + factor · vector, where the factor is a number or a vector."""
    is_number = not isinstance(factor, Vector)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, factor, vector = values
        factor = _repeated(builder, factor, vector.type) if is_number else factor
        return _add_product(builder, total, factor, vector)

    return total(total, types.float32 if is_number else factor, vector), emit


def multiplying(matrix: np.ndarray) -> Any:
    """A function from a tuple of vectors to the tuple `matrix` · vectors. Zeros cost nothing."""

    @intrinsic
    def multiply(_: Any, vectors: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            terms, totals = cgutils.unpack_tuple(builder, values[0]), []
            kind = terms[0].type
            for factors in matrix.tolist():
                total = kind(-0.0)  # which, unlike 0, LLVM may leave out of a sum
                for factor, term in zip(factors, terms, strict=True):
                    total = _add_product(builder, total, kind(factor), term) if factor else total
                totals.append(total)
            return context.make_tuple(builder, signature.return_type, totals)

        return types.UniTuple(vectors.dtype, len(matrix))(vectors), emit

    return multiply


@intrinsic
def clamped(_: Any, vector: Any, low: Any, high: Any) -> Any:
    """A NaN stays one, so that an overflow shows."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = values[0]
        for comparison, number in zip("<>", values[1:], strict=True):
            bound = _repeated(builder, number, result.type)
            result = builder.select(builder.fcmp_ordered(comparison, result, bound), bound, result)
        return result

    return vector(vector, types.float32, types.float32), emit


@intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    """Bit i says whether element i is anything but 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_unordered("!=", values[0], values[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.length)), ir.IntType(64))

    return types.int64(vector), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set. There must be one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def element(_: Any, array: Any, place: Any) -> Any:
    """array[place], without Python's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = builder.load(_address(context, builder, signature, values, 1), align=4)
        return builder.extract_element(found, _INT32(0))

    return array.dtype(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Start to fetch the cache line at `place`, which may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, 1)
        address = builder.bitcast(address, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])  # data, to read, into L2

    return types.void(array, types.intp), emit
