"""Vector building blocks for the compiled kernels, as portable LLVM vector code.

Numba's loop vectoriser neither keeps a tile in registers nor pays off on short rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from .layout import LANES, TILE_COLUMNS, TILE_ROWS

_INDEX = ir.IntType(64)
_LANE = ir.IntType(32)

# Numba's annotation expects callers to pass the typing context, which Numba itself supplies.
intrinsic: Callable[..., Any] = extending.intrinsic


class _Vectors:
    """Emits operations on vectors of `lanes` numbers of one type."""

    def __init__(self, context: Any, builder: Any, dtype: Any, lanes: int) -> None:
        self.context, self.builder, self.lanes = context, builder, lanes
        self.type = ir.VectorType(context.get_value_type(dtype), lanes)
        self.zero = ir.Constant(self.type, None)
        self._name = f"v{lanes}f{dtype.bitwidth}"

    def row(self, array_type: Any, array: Any, index: Any) -> tuple[Any, Any]:
        """The address of `array[index]`, and the length of the array's second axis."""
        view = self.context.make_array(array_type)(self.context, self.builder, array)
        shape = cgutils.unpack_tuple(self.builder, view.shape)
        for extent in shape[1:]:
            index = self.builder.mul(index, extent)
        return self.builder.gep(view.data, [index]), shape[1]

    def _address(self, start: Any, index: Any) -> Any:
        offset = self.builder.mul(index, _INDEX(self.lanes))
        return self.builder.bitcast(self.builder.gep(start, [offset]), self.type.as_pointer())

    def load(self, start: Any, index: Any) -> Any:
        return self.builder.load(self._address(start, index), align=4)

    def store(self, value: Any, start: Any, index: Any) -> None:
        self.builder.store(value, self._address(start, index), align=4)

    def splat(self, scalar: Any) -> Any:
        first = self.builder.insert_element(self.zero, scalar, _LANE(0))
        return self._shuffle(first, [0] * self.lanes)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        signature = ir.FunctionType(self.type, [self.type] * 3)
        name = f"llvm.fmuladd.{self._name}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [a, b, c])

    def total(self, vector: Any) -> Any:
        half = self.lanes // 2
        while half:
            low, high = list(range(half)), list(range(half, 2 * half))
            vector = self.builder.fadd(self._shuffle(vector, low), self._shuffle(vector, high))
            half //= 2
        return self.builder.extract_element(vector, _LANE(0))

    def _shuffle(self, vector: Any, lanes: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(_LANE, len(lanes)), lanes)
        return self.builder.shuffle_vector(vector, vector, mask)


@intrinsic
def squared_distance(typing: Any, A: Any, a: Any, B: Any, b: Any) -> Any:
    """|A[a] - B[b]|^2, for rows padded to a multiple of LANES."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        v = _Vectors(context, builder, A.dtype, LANES)
        left, width = v.row(A, args[0], args[1])
        right, _ = v.row(B, args[2], args[3])
        total = cgutils.alloca_once_value(builder, v.zero)
        with cgutils.for_range(builder, builder.udiv(width, _INDEX(LANES))) as loop:
            step = builder.fsub(v.load(left, loop.index), v.load(right, loop.index))
            builder.store(v.multiply_add(step, step, builder.load(total)), total)
        return v.total(builder.load(total))

    return A.dtype(A, types.int64, B, types.int64), emit


@intrinsic
def add_pair(typing: Any, Y: Any, Z: Any, a: Any, b: Any, weight: Any) -> Any:
    """Y[a] += weight (Z[a] - Z[b]) and Y[b] -= the same: one edge of a Laplacian product."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        v = _Vectors(context, builder, Z.dtype, LANES)
        (y_a, width), (y_b, _) = (v.row(Y, args[0], index) for index in args[2:4])
        (z_a, _), (z_b, _) = (v.row(Z, args[1], index) for index in args[2:4])
        plus, minus = v.splat(args[4]), v.splat(builder.fneg(args[4]))
        with cgutils.for_range(builder, builder.udiv(width, _INDEX(LANES))) as loop:
            at = loop.index
            step = builder.fsub(v.load(z_a, at), v.load(z_b, at))
            v.store(v.multiply_add(plus, step, v.load(y_a, at)), y_a, at)
            v.store(v.multiply_add(minus, step, v.load(y_b, at)), y_b, at)
        return context.get_dummy_value()

    return types.void(Y, Z, types.int64, types.int64, Z.dtype), emit


@intrinsic
def tile_hits(
    typing: Any, rows: Any, row_limits: Any, r: Any, columns: Any, limits: Any, c: Any, stage: Any
) -> Any:
    """Which products of row tile r and column tile c lie below the row's or the column's limit.

    The products stay in registers. After each `stage` terms they are distances over the leading
    coordinates, so a tile with no hit by then is dropped. Returns the bits of the upper and the
    lower half of the tile, row by row.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        v = _Vectors(context, builder, types.float32, TILE_COLUMNS)
        left, depth = v.row(rows, args[0], args[2])
        left_limits, _ = v.row(row_limits, args[1], args[2])
        right, _ = v.row(columns, args[3], args[5])
        right_limits, _ = v.row(limits, args[4], args[5])
        sums = [cgutils.alloca_once_value(builder, v.zero) for _ in range(TILE_ROWS)]
        halves = [cgutils.alloca_once_value(builder, _INDEX(0)) for _ in range(2)]
        bits = ir.IntType(TILE_COLUMNS)
        finished = builder.append_basic_block("finished")

        def entry(start: Any, row: int) -> Any:
            return v.splat(builder.load(builder.gep(start, [_INDEX(row)])))

        def hits(row: int) -> Any:
            own, other = entry(left_limits, row), v.load(right_limits, _INDEX(0))
            limit = builder.select(builder.fcmp_ordered(">", own, other), own, other)
            return builder.fcmp_ordered("<", builder.load(sums[row]), limit)

        with cgutils.for_range_slice(builder, _INDEX(0), depth, args[6]) as (start, _):
            stop = builder.add(start, args[6])
            stop = builder.select(builder.icmp_signed("<", stop, depth), stop, depth)
            with cgutils.for_range(builder, stop, start=start) as loop:
                column = v.load(right, loop.index)
                term = builder.gep(left, [builder.mul(loop.index, _INDEX(TILE_ROWS))])
                for row, total in enumerate(sums):
                    product = v.multiply_add(entry(term, row), column, builder.load(total))
                    builder.store(product, total)
            anywhere = hits(0)
            for row in range(1, TILE_ROWS):
                anywhere = builder.or_(anywhere, hits(row))
            with builder.if_then(
                builder.icmp_unsigned("==", builder.bitcast(anywhere, bits), bits(0))
            ):
                builder.branch(finished)
        for row in range(TILE_ROWS):
            half, place = divmod(row, TILE_ROWS // 2)
            word = builder.zext(builder.bitcast(hits(row), bits), _INDEX)
            word = builder.shl(word, _INDEX(place * TILE_COLUMNS))
            builder.store(builder.or_(builder.load(halves[half]), word), halves[half])
        builder.branch(finished)
        builder.position_at_end(finished)
        return context.make_tuple(builder, signature.return_type, [builder.load(h) for h in halves])

    index = types.int64
    return types.UniTuple(index, 2)(rows, row_limits, index, columns, limits, index, index), emit


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit
