"""Short float32 vectors for Numba's kernels, which LLVM keeps in the processor's registers.

Numba's own loops store every partial sum to memory, which halves the speed of a matrix product.
Nothing here checks bounds: a place is counted in elements from the start of a contiguous array.
An int16 array holds the bits of bfloat16 values, which NumPy has no type for.
"""

import operator
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from bmc.engine.kernels.sizes import LINE, REGISTER

_INT32 = ir.IntType(32)
# Marks a function from its arguments' types to its signature and what emits its code.
intrinsic: Any = extending.intrinsic


def kernel(function: Any) -> Any:
    """Compiled on first use and kept on disk. It lets go of Python's lock while it runs."""
    # Numba names its cache after the function, and sees no change in other files or in constants.
    sources = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
    function.__qualname__ += f"_{REGISTER}_{zlib.crc32(sources):x}"
    try:
        return njit(nogil=True, cache=True)(function)
    except RuntimeError:  # no folder can be written to
        return njit(nogil=True)(function)


# Without reference counts, which would otherwise be changed, atomically, in every inner loop.
inlined: Any = njit(forceinline=True, _nrt=False)  # type: ignore[call-overload]


@njit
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
    if signature.args[0].layout != "C":
        raise TypeError("a kernel's arrays must be contiguous")
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    stored = ir.VectorType(context.get_data_type(signature.args[0].dtype), length)
    return builder.bitcast(builder.gep(data, [values[1]]), stored.as_pointer())


def _repeated(builder: Any, number: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, vector.count)(None))


def _add_product(builder: Any, total: Any, first: Any, second: Any) -> Any:
    return builder.fadd(total, builder.fmul(first, second, flags=["contract"]), flags=["contract"])


def _arithmetic(symbol: Any, instruction: str) -> None:
    """Defines an operator between two vectors, or a vector and a number."""

    def result(first: Any, second: Any) -> Vector | None:
        return next((one for one in (first, second) if isinstance(one, Vector)), None)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        both = [
            value
            if value.type == kind
            else _repeated(builder, context.cast(builder, value, given, types.float32), kind)
            for value, given in zip(values, signature.args, strict=True)
        ]
        return getattr(builder, instruction)(*both, flags=["contract"])  # a · b + c may be fused

    type_callable(symbol)(lambda _: result)
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *kinds)(emit)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.iadd, "fadd")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")


@intrinsic(prefer_literal=True)
def zeros(_: Any, length: Any) -> Any:
    """Here and below, a length must be a constant."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return Vector(length.literal_value)(length), emit


def _loaded(builder: Any, address: Any) -> Any:
    found = builder.load(address, align=2)
    if found.type.element == ir.FloatType():
        return found
    words = ir.VectorType(_INT32, found.type.count)
    shifted = builder.shl(builder.zext(found, words), words(16))
    return builder.bitcast(shifted, ir.VectorType(ir.FloatType(), words.count))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, place: Any, length: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, length.literal_value)
        return _loaded(builder, address)

    return Vector(length.literal_value)(array, types.intp, length), emit


@intrinsic(prefer_literal=True)
def load_row(_: Any, matrix: Any, row: Any, column: Any, length: Any) -> Any:
    """A negative row is all zeros. That takes no branch, which would often be mispredicted."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, row, column = values[:3]
        width = builder.extract_value(context.make_array(matrix)(context, builder, array).shape, 1)
        place = builder.add(builder.mul(row, width), column)
        address = _address(context, builder, signature, [array, place], length.literal_value)
        nothing = cgutils.global_constant(builder, "zeros", address.type.pointee(None))
        return _loaded(builder, builder.select(cgutils.is_neg_int(builder, row), nothing, address))

    return Vector(length.literal_value)(matrix, types.intp, types.intp, length), emit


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


def polynomial(coefficients: np.ndarray) -> Any:
    """A function of a vector. The constant term comes first."""

    @intrinsic
    def evaluate(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            *others, total = map(values[0].type, coefficients.tolist())
            for coefficient in reversed(others):
                total = _add_product(builder, coefficient, total, values[0])
            return total

        return vector(vector), emit

    return evaluate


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
def split_power_of_two(_: Any, vector: Any) -> Any:
    """2 to the nearest whole number, and what is left over. For -126 to 127."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, words = values[0].type, ir.VectorType(_INT32, vector.length)
        # Adding 1.5 · 2²³ rounds, and leaves the whole number in the lowest bits.
        shifted = builder.fadd(values[0], kind(1.5 * 2**23 + 127))
        power = builder.bitcast(builder.shl(builder.bitcast(shifted, words), words(23)), kind)
        rest = builder.fsub(values[0], builder.fsub(shifted, kind(1.5 * 2**23 + 127)))
        return context.make_tuple(builder, signature.return_type, [power, rest])

    return types.UniTuple(vector, 2)(vector), emit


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
