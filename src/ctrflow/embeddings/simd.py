"""Short float32 vectors for Numba, which would otherwise work on an embedding one number at a time.

A tuple's length is a constant to Numba, so a vector's length is given as a tuple that long. Numba has no
bfloat16, so such an array arrives as uint16, and is converted as it is read and written.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

Size = tuple[int, ...]
_FLOAT, _INT32, _INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
_intrinsic: Callable[[Any], Any] = intrinsic


class _Vector(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"Vector({length})")

    def of(self, element: Any) -> Any:
        # LLVM has no empty vector, so `lr` gets one lane that is never read, written or summed.
        return ir.VectorType(element, max(self.length, 1))


@register_model(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.of(_FLOAT))


def _like(value: Any, element: Any) -> Any:
    """The type of `element`, in as many lanes as `value` has."""
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _from_bfloat16(builder: Any, bits: Any) -> Any:
    words = _like(bits, _INT32)
    return builder.bitcast(builder.shl(builder.zext(bits, words), words(16)), _like(bits, _FLOAT))


def _to_bfloat16(builder: Any, floats: Any) -> Any:
    words = _like(floats, _INT32)
    rounded = builder.add(builder.bitcast(floats, words), words(0x8000))
    return builder.trunc(builder.lshr(rounded, words(16)), _like(floats, _INT16))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: _Vector | None = None) -> Any:
    """Of the cell that the first two arguments name, or of a vector that starts there."""
    array, index = signature.args[:2]
    assert array.layout == "C" and array.dtype in (numba.float32, numba.uint16), array
    parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index, strict=True)
    places = [context.cast(builder, *part, numba.intp) for part in parts]
    cell = cgutils.get_item_pointer(
        context, builder, array, context.make_array(array)(context, builder, arguments[0]), places
    )
    return builder.bitcast(cell, vector.of(context.get_data_type(array.dtype)).as_pointer()) if vector else cell


@_intrinsic
def read(typing: Any, array: Any, index: Any, size: Any) -> Any:
    """The cells of a contiguous array from `index` on."""
    vector = _Vector(len(size))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not vector.length:
            return vector.of(_FLOAT)(None)
        cells = builder.load(_address(context, builder, signature, arguments, vector), align=1)
        return _from_bfloat16(builder, cells) if array.dtype == numba.uint16 else cells

    return vector(array, index, size), generate


@_intrinsic
def write(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cells = _to_bfloat16(builder, arguments[2]) if array.dtype == numba.uint16 else arguments[2]
        if vector.length:
            builder.store(cells, _address(context, builder, signature, arguments, vector), align=1)

    return numba.void(array, index, vector), generate


@_intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """One cell, as a float32. LLVM can vectorise a loop over these by itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cell = builder.load(_address(context, builder, signature, arguments))
        return _from_bfloat16(builder, cell) if array.dtype == numba.uint16 else cell

    return numba.float32(array, index), generate


@_intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cell = _to_bfloat16(builder, arguments[2]) if array.dtype == numba.uint16 else arguments[2]
        builder.store(cell, _address(context, builder, signature, arguments))

    return numba.void(array, index, numba.float32), generate


@_intrinsic
def full(typing: Any, size: Any, value: Any) -> Any:
    vector = _Vector(len(size))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(vector.of(_FLOAT)(None), arguments[1], _INT32(0))
        return builder.shuffle_vector(first, first, vector.of(_INT32)(None))

    return vector(size, numba.float32), generate


@_intrinsic
def total(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = [builder.extract_element(arguments[0], _INT32(lane)) for lane in range(vector.length)]
        return reduce(builder.fadd, lanes, _FLOAT(0))

    return numba.float32(vector), generate


@_intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), _INT32(0), _INT32(3), _INT32(1)])

    return numba.void(numba.intp), generate


def _lane_by_lane(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda context, builder, _, arguments: getattr(builder, instruction)(*arguments)

    # Numba compares the two signatures, annotations included, so neither has any.
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, _Vector) and a == b else None)


_lane_by_lane(operator.add, "fadd")
_lane_by_lane(operator.sub, "fsub")
_lane_by_lane(operator.mul, "fmul")
