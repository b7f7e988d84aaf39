"""Every op of the IR's table, on every element type that it takes, against NumPy."""

import math
import re
from fractions import Fraction
from functools import partial, update_wrapper

import numpy as np
import pytest
from harness import ROOT, require_device
from ml_dtypes import finfo
from tile_ir import DTYPES, FLOATS, INTEGERS, Kernel, tile, type_of, view

LOWEST, HIGHEST = -(2**63), 2**63 - 1
TYPE_CLASSES = {
    "all": [*DTYPES],
    "numbers": [*INTEGERS, *FLOATS],
    "floats": [*FLOATS],
    "integers": [*INTEGERS],
    "bits": ["boolean", *INTEGERS],
    "booleans": ["boolean"],
}
CASES = []


def cases(types):
    def register(build):
        CASES.extend(pytest.param(build, dtype, id=f"{build.__name__}-{dtype}") for dtype in types)
        return build

    return register


def built(build, dtype):
    kernel = Kernel()
    with np.errstate(all="ignore"):
        build(kernel, dtype, np.random.default_rng(0))
    return kernel


def edge_values(dtype):
    if dtype == "boolean":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(DTYPES[dtype])
        values = [
            0,
            1,
            -1,
            2,
            -2,
            5,
            7,
            -7,
            limits.bits - 1,
            limits.bits,
            limits.max - 1,
            limits.max,
            limits.min,
        ]
        # Ties for f32, and what rounding to a double first would make into one.
        values += [2**24 + 1, 2**60 + 2**36] + [
            sign * (2**bits + 2 ** (bits - 24) + 1) for bits in (53, 63, 60) for sign in (-1, 1)
        ]
        return np.array([x for x in values if limits.min <= x <= limits.max], DTYPES[dtype])
    limits = finfo(DTYPES[dtype])
    sizes = [
        0,
        0.5,
        1,
        1.5,
        2.5,
        128,
        255.9,
        2**31,
        2**63,
        np.inf,
        limits.max,
        limits.smallest_subnormal,
    ]
    return np.array([sign * float(x) for x in sizes for sign in (1, -1)] + [np.nan, 2.0**64]).astype(DTYPES[dtype])


def random_values(rng, dtype, shape):
    if dtype in INTEGERS:
        limits = np.iinfo(DTYPES[dtype])
        return rng.integers(limits.min, limits.max, shape, DTYPES[dtype], endpoint=True)
    return rng.random(shape) < 0.5 if dtype == "boolean" else rng.uniform(-4, 4, shape).astype(DTYPES[dtype])


def summands(rng, dtype, shape):
    """Values whose sums do not depend on their order."""
    return rng.integers(-3, 4, shape).astype(DTYPES[dtype]) if dtype in FLOATS else random_values(rng, dtype, shape)


def pairs(rng, dtype):
    """Every pair of edge values, then random ones."""
    grids = np.meshgrid(edge_values(dtype), edge_values(dtype))
    return [np.concatenate([grid.ravel(), random_values(rng, dtype, 61)]) for grid in grids]


def narrowed(array, dtype):
    return array.astype("f4" if dtype in ("f16", "bf16") else DTYPES[dtype]).astype(DTYPES[dtype])


def fused(a, b, c):
    rough = np.longdouble(a) * b + c
    if not np.isfinite(float(rough)) or a == 0 or b == 0:
        return float(rough)
    return float(Fraction(a) * Fraction(b) + Fraction(c))


@cases(DTYPES)
def elementwise(k, dtype, rng):
    a, b = pairs(rng, dtype)
    x, y = k.load(a), k.load(b)
    unary, binary = (
        {},
        {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    )
    if dtype != "boolean":
        unary |= {"neg": np.negative, "abs": np.abs}
        binary |= {"add": np.add, "sub": np.subtract, "mul": np.multiply}
    if dtype in FLOATS:
        unary |= {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "sqrt": np.sqrt}
        binary |= {"div": np.divide}
        c = np.where(rng.random(a.size) < 0.5, -(a * b), rng.permutation(a))
        exact = [fused(*three) for three in np.stack([a, b, c], 1).astype("f8").tolist()]
        k.case("fma", [x, y, k.load(c)], narrowed(np.array(exact), dtype))
    else:
        unary |= {"bit_not": np.invert}
        binary |= {
            "bit_and": np.bitwise_and,
            "bit_or": np.bitwise_or,
            "bit_xor": np.bitwise_xor,
        }
    if dtype in INTEGERS:
        binary |= {"div": lambda a, b: (a - np.fmod(a, b)) // b, "rem": np.fmod}
        binary |= {"shl": np.left_shift, "shr": np.right_shift}
    for name, oracle in unary.items():
        k.case(name, [x], oracle(a))
    for name, oracle in binary.items():
        k.case(name, [x, y], oracle(a, b))
    k.case("min", [x, y], np.minimum(a, b), signed_zeros=False)
    k.case("max", [x, y], np.maximum(a, b), signed_zeros=False)
    mask = random_values(rng, "boolean", a.size)
    k.case("select", [k.load(mask), x, y], np.where(mask, a, b))


@cases(DTYPES)
def casts(k, dtype, rng):
    a = np.concatenate([edge_values(dtype), random_values(rng, dtype, 29)])
    x = k.load(a)
    for to, numpy_type in DTYPES.items():
        if dtype in FLOATS and to in INTEGERS:
            limits = np.iinfo(numpy_type)
            values = [0 if math.isnan(v) else int(min(max(v, limits.min), limits.max)) for v in a.astype("f8").tolist()]
            k.case("cast", [x], np.array(values, numpy_type))
        else:
            k.case("cast", [x], narrowed(a, to))
        if "boolean" not in (dtype, to) and numpy_type.itemsize == a.itemsize:
            numbers = a[~np.isnan(a)]  # the bits of a NaN are unspecified
            k.case("bitcast", [k.load(numbers)], numbers.view(numpy_type))


@cases(FLOATS)
def maths(k, dtype, rng):
    special = np.array([0, -0.0, 1, -1, np.inf, np.nan]).astype(DTYPES[dtype])
    a, b = (np.concatenate([special, random_values(rng, dtype, 67)]) for _ in range(2))
    x = k.load(a)
    erf = np.vectorize(math.erf)
    oracles = {name: getattr(np, name) for name in ("exp", "log", "log2", "log10", "sin", "cos", "tanh")}
    oracles |= {
        "rsqrt": lambda v: 1 / np.sqrt(v),
        "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
    }
    oracles |= {"erf": erf, "gelu": lambda v: np.maximum(v, -100) * (1 + erf(v / math.sqrt(2))) / 2}
    for name, oracle in oracles.items():
        k.case(name, [x], narrowed(oracle(a.astype("f8")), dtype), ulps=4)
    k.case("pow", [x, k.load(b)], narrowed(a.astype("f8") ** b.astype("f8"), dtype), ulps=4)


@cases(DTYPES)
def sources_and_rearranging(k, dtype, rng):
    edges = edge_values(dtype)
    k.expect(k.constant(edges), edges, "constant")
    k.case("constant", [], np.ones((2, 3), DTYPES[dtype]), [1])
    if dtype in INTEGERS:
        for axis, indices in enumerate(np.indices((3, 300))):
            k.case("iota", [], indices.astype(DTYPES[dtype]), [axis])
    a = random_values(rng, dtype, (3, 5, 9))
    x = k.load(a)
    k.case("broadcast", [k.load(a[:, :1])], np.broadcast_to(a[:, :1], (2, 3, 4, 9)))
    k.case("broadcast", [k.load(a[0, :, :1])], np.broadcast_to(a[0, :, :1], (5, 11)))
    k.case("reshape", [x], a.reshape(9, 15))
    k.case("transpose", [x], a.transpose(2, 0, 1), [2, 0, 1])
    k.case("extract", [x], a[1:, 4::-2, 2:8:3], [1, 4, 2, 1, -2, 3])
    for axis in range(3):
        b = np.take(a, [1, 0], axis)
        k.case("concat", [x, k.load(b), x], np.concatenate([a, b, a], axis), [axis])


@cases(DTYPES)
def reductions(k, dtype, rng):
    a = rng.choice(edge_values(dtype), (3, 5, 19))
    b = summands(rng, dtype, (3, 5, 19))
    x, y = k.load(a), k.load(b)
    wide = "f8" if dtype in FLOATS else DTYPES[dtype]
    for axis in range(3):
        k.case(
            "reduce_max",
            [x],
            a.astype(wide).max(axis).astype(a.dtype),
            [axis],
            signed_zeros=False,
        )
        k.case(
            "reduce_min",
            [x],
            a.astype(wide).min(axis).astype(a.dtype),
            [axis],
            signed_zeros=False,
        )
        k.case("argmax", [x], a.astype(wide).argmax(axis), [axis])
        if dtype != "boolean":
            k.case("reduce_sum", [y], b.sum(axis, wide).astype(b.dtype), [axis])
            k.case("prefix_sum", [y], b.cumsum(axis, wide).astype(b.dtype), [axis])


@cases(["f16", "bf16"])
def sums_accumulate_in_f32(k, dtype, _rng):
    a = np.array([2048] + [1] * 64, DTYPES[dtype])
    total = np.array(2112, a.dtype)
    k.case("reduce_sum", [k.load(a)], total, [0])
    k.case("prefix_sum", [k.load(a)], a.cumsum(dtype="f4").astype(a.dtype), [0])
    ones = np.ones((65, 1), a.dtype)
    k.case("mma", [k.load(a), k.load(ones), k.load(np.zeros(1, a.dtype))], total[None])


@cases(TYPE_CLASSES["numbers"])
def products(k, dtype, rng):
    mixed = {"f16": [("f16", "f32")], "bf16": [("bf16", "f32")]}
    mixed["i8"] = mixed["u8"] = [("i8", "i32"), ("u8", "i32")]
    for right, total in [(dtype, dtype), *mixed.get(dtype, [])]:
        a, b, c = (
            summands(rng, dtype, (2, 7, 13)),
            summands(rng, right, (13, 19)),
            summands(rng, total, (2, 7, 19)),
        )
        wide = "f8" if dtype in FLOATS else c.dtype
        expected = (a.astype(wide) @ b.astype(wide) + c.astype(wide)).astype(c.dtype)
        k.case("mma", [k.load(a), k.load(b), k.load(c)], expected)


@cases(["f32", "f64", "f16", "bf16", "i8"])
def blocked_products(k, dtype, rng):
    """A whole matmul with ragged edges, whose operands are read in a loop along K."""
    total = {"f16": "f32", "bf16": "f32", "i8": "i32"}.get(dtype, dtype)
    a, b = summands(rng, dtype, (37, 41)), summands(rng, dtype, (41, 43))
    expected = a.astype(DTYPES[total]) @ b.astype(DTYPES[total])
    zeros = k.op("constant", [], tile(total, (24, 32)), [0])
    for layout in ("dense", "panels 8"):
        left, right = k.memory(a), k.memory(b, layout=layout)
        result = k.output(np.ones_like(expected), expected, f"product with {layout}")
        k.op("loop", [0, 4, 1], attributes=[0])
        with k.region("i64") as (number,):
            i = k.op("mul", [k.op("div", [number, 2], "i64"), 24], "i64")
            j = k.op("mul", [k.op("rem", [number, 2], "i64"), 32], "i64")
            sums = k.op("loop", [0, k.op("extent", [left], "i64", [1]), 16, zeros], zeros.type, [0])
            with k.region("i64", sums.type) as (depth, so_far):
                x = k.op("load", [left, i, depth, k.zero(dtype)], tile(dtype, (24, 16)))
                y = k.op("load", [right, depth, j, k.zero(dtype)], tile(dtype, (16, 32)))
                k.op("yield", [k.op("mma", [x, y, so_far], sums.type)])
            k.op("store", [result, i, j, sums])
            k.op("yield")


class Cells:
    """A view as NumPy sees it: each element's place in memory, or -1 where it hangs over an edge."""

    def __init__(self, k, value, places):
        self.k, self.value, self.places = k, value, places

    @classmethod
    def of(cls, k, value, shape):
        return cls(k, value, np.arange(math.prod(shape)).reshape(shape))

    def at(self, indices):
        """The places at these indices, which are arrays of Python integers."""
        indices = np.broadcast_arrays(*indices)
        inside = np.all(
            [(i >= 0) & (i < n) for i, n in zip(indices, self.places.shape, strict=True)],
            0,
        )
        places = np.full(inside.shape, -1)
        places[inside] = self.places[tuple(i[inside].astype(int) for i in indices)]
        return places

    def block(self, at, shape, steps=None):
        full = (1,) * (len(at) - len(shape)) + tuple(shape)
        grid = np.indices(full).astype(object)
        return self.at([a + i * s for a, i, s in zip(at, grid, steps or [1] * len(at), strict=True)]).reshape(shape)

    def derived(self, name, operands, attributes, places, shape=None):
        writable = self.value.type.startswith("mut") and name != "repeat"
        type_ = view(self.value.dtype, shape or "?" * places.ndim, writable)
        return Cells(self.k, self.k.op(name, [self.value, *operands], type_, attributes), places)

    def slice(self, at, shape, steps):
        return self.derived(
            "slice",
            [*at, *shape],
            steps,
            self.block(at, [max(n, 0) for n in shape], steps),
        )

    def index(self, i):
        return self.derived(
            "index",
            [i],
            [],
            self.block([i] + [0] * (self.places.ndim - 1), self.places.shape[1:]),
        )

    def permute(self, order):
        return self.derived("permute", [], order, self.places.transpose(order))

    def repeat(self, axis, count):
        return self.derived(
            "repeat",
            [count],
            [axis],
            np.expand_dims(self.places, axis).repeat(count, axis),
        )

    def split(self, axis, inner):
        shape = list(self.places.shape)
        shape[axis] = -(-shape[axis] // inner) * inner
        places = self.block([0] * len(shape), shape).reshape(*shape[:axis], -1, inner, *shape[axis + 1 :])
        return self.derived(
            "split",
            [],
            [axis, inner],
            places,
            ["?"] * (axis + 1) + [inner] + ["?"] * len(shape[axis + 1 :]),
        )


# Each makes a view of rank 3 from one shaped [4, 5, 11].
VIEWS = [
    lambda v: v,
    lambda v: v.slice([1, -1, 9], [2, 9, 6], [1, 2, -3]),
    lambda v: v.slice([0, 1, 2], [3, 2, 4], [1, 1, 1]).slice([-1, 0, 1], [9, 9, 9], [1, 1, 1]),
    lambda v: v.slice([0, 0, 0], [4, -2, 11], [1, 1, 1]),
    lambda v: v.slice([0, 0, HIGHEST], [4, 5, 11], [1, 1, 2]),
    lambda v: v.slice([0, 0, LOWEST], [4, 5, 11], [1, 1, 1]).slice([0, 0, LOWEST], [4, 5, 11], [1, 1, 1]),
    lambda v: v.permute([2, 0, 1]),
    lambda v: v.index(2).split(1, 4),
    lambda v: v.index(4).split(0, 2),
]
# Edges do not depend on the element type, so only f32 tries them all.
TYPICAL_VIEWS = [VIEWS[1], VIEWS[6], VIEWS[7]]


def picked(array, places, pad):
    return np.append(array.ravel(), pad)[places]


def placed(array, places, values):
    """Writes one by one, in row-major order. The extra element at -1 takes what falls outside."""
    result = np.append(array.ravel(), array.ravel()[:1])
    for place, value in zip(places.ravel(), values.ravel(), strict=True):
        result[place] = value
    return result[:-1].reshape(array.shape)


COMBINERS = {"add": np.add, "max": np.maximum, "min": np.minimum}


def combined(array, places, values, combiner):
    """The old values, and then the memory."""
    result, old = array.ravel().copy(), np.zeros(values.size, values.dtype)
    for index, (place, value) in enumerate(zip(places.ravel(), values.ravel(), strict=True)):
        if place >= 0:
            old[index] = result[place]
            result[place] = COMBINERS[combiner](result[place], value)
    return old.reshape(values.shape), result.reshape(array.shape)


def index_tiles(rng):
    indices = rng.integers(-1, 5, (3, 2, 21))
    indices[:, 0, :2] = [[HIGHEST, 0], [0, LOWEST], [0, 0]]
    indices[:, 1, :3] = 1
    return indices


@cases(DTYPES)
def reading(k, dtype, rng):
    a, pad, indices = (
        random_values(rng, dtype, (4, 5, 11)),
        edge_values(dtype)[1],
        index_tiles(rng),
    )
    for layout in ("dense", "panels 8"):
        whole = Cells.of(k, k.memory(a, layout=layout), a.shape)
        for make in [*(VIEWS if dtype == "f32" else TYPICAL_VIEWS), lambda v: v.index(1).repeat(1, 3)]:
            cells = make(whole)
            for axis, extent in enumerate(cells.places.shape):
                k.case("extent", [cells.value], np.int64(extent), [axis])
            for at, shape in [
                ([-1, 0, -2], (3, 4, 14)),
                ([1, 1, 1], (3,)),
                ([0, 0, HIGHEST], (2, 3)),
            ]:
                places = cells.block(at, shape)
                k.op("prefetch", [cells.value, *at], attributes=shape)
                k.case("load", [cells.value, *at, k.constant(pad)], picked(a, places, pad))
                k.case("valid", [cells.value, *at], places >= 0)
            k.case(
                "gather",
                [cells.value, *map(k.load, indices), k.constant(pad)],
                picked(a, cells.at(indices), pad),
            )


@cases(DTYPES)
def writing(k, dtype, rng, views=TYPICAL_VIEWS):
    a, indices = summands(rng, dtype, (4, 5, 11)), index_tiles(rng)
    block, values = summands(rng, dtype, (3, 4, 14)), summands(rng, dtype, (2, 21))
    for number, make in enumerate(views):
        model = make(Cells.of(Kernel(), Kernel().memory(a), a.shape))

        def target(expected, name, make=make, number=number):
            return make(Cells.of(k, k.output(a, expected, f"{name} to view {number}"), a.shape)).value

        stored = placed(a, model.block([-1, 1, -2], block.shape), block)
        k.op("store", [target(stored, "store"), -1, 1, -2, k.load(block)])
        operands = [*map(k.load, indices), k.load(values)]
        k.op(
            "scatter",
            [target(placed(a, model.at(indices), values), "scatter"), *operands],
        )
        for combiner in COMBINERS if dtype != "boolean" else ():
            old, after = combined(a, model.at(indices), values, combiner)
            k.expect(k.op("atomic", [target(after, combiner), *operands], type_of(old), text=combiner), old, combiner)


# A kernel for each view, since one with them all takes PoCL many minutes to compile.
CASES.extend(
    pytest.param(update_wrapper(partial(writing, views=[make]), writing), "f32", id=f"writing_to_view_{number}-f32")
    for number, make in enumerate(VIEWS)
    if make not in TYPICAL_VIEWS
)


@cases(DTYPES)
def lowered_access(k, dtype, rng):
    a, pad, values = (
        summands(rng, dtype, (6, 20)),
        edge_values(dtype)[1],
        summands(rng, dtype, (4, 9)),
    )
    rows, columns = np.indices(values.shape)
    source = k.memory(a)
    k.case("stride", [source], np.int64(20), [0])
    for inside in (True, False):
        places = np.where(inside & (rows >= 1) & (columns < 7), -17 + rows * 20 + columns * 2, -1)
        geometry = [k.load(np.array(inside)), -17, 20, 2, 1, 0, 4, 7]
        window = k.op("window", [source, *geometry], view(dtype, values.shape, kind="window"))
        k.op("touch", [window])
        k.case("read", [window, k.constant(pad)], picked(a, places, pad))
        target = k.output(a, placed(a, places, values), "write")
        window = k.op("window", [target, *geometry], view(dtype, values.shape, True, "window"))
        k.op("write", [window, k.load(values)])
    mask = random_values(rng, "boolean", values.shape)
    places = np.where(mask, rng.integers(0, 12, values.shape), -1)
    addresses = [k.load(np.where(mask, places, HIGHEST)), k.load(mask)]
    k.case("read_at", [source, *addresses, k.constant(pad)], picked(a, places, pad))
    k.op(
        "write_at",
        [
            k.output(a, placed(a, places, values), "write_at"),
            *addresses,
            k.load(values),
        ],
    )
    if dtype != "boolean":
        old, after = combined(a, places, values, "add")
        operands = [k.output(a, after, "atomic_at"), *addresses, k.load(values)]
        k.expect(k.op("atomic_at", operands, type_of(old), text="add"), old, "atomic_at")


@cases(DTYPES)
def scratch_and_calls(k, dtype, rng):
    a = random_values(rng, dtype, (2, 9))
    row = tile(dtype, (9,))
    k.functions.append(f"""function "swap" (%to: {view(dtype, "?", True)}, %new: {row}, %at: i64, %pad: {dtype}) {{
        %old = load %to, %at, %pad : {row}
        store %to, %at, %new
        yield %old }}""")
    scratch = k.op("scratch", [], view(dtype, (9,), True), [3])
    k.op("store", [scratch, 0, k.load(a[0])])
    k.expect(
        k.op("call", [scratch, k.load(a[1]), 0, k.zero(dtype)], row, text="swap"),
        a[0],
        "call",
    )
    k.case("load", [scratch, 0, k.zero(dtype)], a[1])


@cases(DTYPES)
def carried_values(k, dtype, rng):
    """Each trip, and the branch, swaps two tiles."""
    a = random_values(rng, dtype, (2, 11))
    start, types = [k.load(a[0]), k.load(a[1])], [type_of(a[0])] * 2
    for count in (0, 1, 4):
        limit = k.load(np.array(count))
        results = k.start("loop", [0, limit, 1, *start], [0], types=types)
        with k.region("i64", *types) as (_, first, second):
            k.op("yield", [second, first])
        k.expect(results[0], a[count % 2], f"loop of {count}")

        results = k.start("loop_while", [0, *start], types=["i64", *types])
        with k.region("i64", *types) as (trips, first, second):
            k.op("yield", [k.op("lt", [trips, limit], "boolean"), trips, second, first])
        with k.region("i64", *types) as (trips, first, second):
            k.op("yield", [k.op("add", [trips, 1], "i64"), first, second])
        k.expect(results[1], a[(count + 1) % 2], f"loop_while of {count}")

        results = k.start("branch", [k.op("eq", [limit, 1], "boolean")], types=types)
        for yielded in (start[::-1], start):
            with k.region():
                k.op("yield", yielded)
        k.expect(results[0], a[count % 2], f"branch on {count}")


@cases(["i64"])
def loop_bounds(k, _dtype, _rng):
    extremes = [
        (HIGHEST - 5, HIGHEST, 3),
        (LOWEST, HIGHEST, 2**62),
        (HIGHEST, LOWEST, LOWEST),
    ]
    for bounds in [
        (2, 11, 3),
        (2, 12, 3),
        (9, -1, -4),
        (5, 5, 1),
        (5, 0, 1),
        (0, 5, -1),
        (0, 5, 0),
        *extremes,
    ]:
        indices = range(*bounds) if bounds[2] else []
        for operands in (bounds, [k.load(np.array(x)) for x in bounds]):
            trips, last = k.start("loop", [*operands, 0, 0], [0], types=["i64"] * 2)
            with k.region("i64", "i64", "i64") as (index, count, _):
                k.op("yield", [k.op("add", [count, 1], "i64"), index])
            k.expect(trips, np.int64(len(indices)), f"trips of {bounds}")
            k.expect(last, np.int64(indices[-1] if indices else 0), f"last index of {bounds}")


@cases(["i64"])
def phases_and_reports(k, _dtype, _rng):
    rows, columns = np.indices((3, 5))
    grid = k.output(np.ones((3, 5), int), 1 + rows * 10 + columns, "each task runs once")
    scale = k.parameter(np.array(10), "i64")
    k.op("check", [k.load(np.ones(5, bool))], attributes=[1], text="holds")
    k.op("print", [k.load(rows[:2, :2]), scale], attributes=[2], text="rows {}, scale")
    k.case("load", [grid, 2, 4, 0], np.int64(25))
    k.lines = k.top
    k.op("require", [k.op("lt", [0, scale], "boolean")], attributes=[0], text="positive")
    for counts in (
        [k.op("extent", [grid], "i64", [axis]) for axis in (0, 1)],
        [-3, -5],
        [HIGHEST, 0],
    ):
        k.op("phase", counts)
        with k.region("i64", "i64") as (i, j):
            k.op(
                "atomic",
                [grid, i, j, k.op("add", [k.op("mul", [i, scale], "i64"), j], "i64")],
                "i64",
                text="add",
            )
            k.op("yield")


@cases(DTYPES)
def copies(k, dtype, rng):
    """A copy into a larger scratch, and an async that reads it."""
    a, pad = random_values(rng, dtype, (3, 5)), random_values(rng, dtype, ())
    expected = np.full((4, 7), pad)
    expected[:3, :5] = a
    scratch = k.op("scratch", [], view(dtype, (4, 7), writable=True), [3])
    copied = k.op("copy", [scratch, k.memory(a), k.load(pad)], "i64")
    done, values = k.start("async", [copied], types=["i64", type_of(expected)])
    with k.region():
        k.op("yield", [0, k.op("load", [scratch, 0, 0, k.zero(dtype)], type_of(expected))])
    k.op("wait", [done])
    k.expect(values, expected, "copy")


@cases(["i64"])
def gangs(k, _dtype, _rng):
    k.op("task", [0])
    k.case("counter", [], np.int64(0), [0, 0])
    rows = k.output(np.zeros((2, 4), int), [[0, 1, 2, 3], [3, 2, 1, 0]], "each task sees the others' stores")
    k.lines = k.top
    k.op("phase", [4], attributes=[2, 2])
    with k.region("i64") as (task,):
        k.op("store", [rows, 0, task, task])
        k.op("barrier", attributes=[1])
        k.op("store", [rows, 1, task, k.op("load", [rows, 0, k.op("sub", [3, task], "i64"), 0], "i64")])
        k.op("yield")


@cases(DTYPES)
def work_items(k, dtype, rng):
    """Ten of twelve items exist, in sub-groups of four."""
    a = summands(rng, dtype, (10,))
    source, pad = k.memory(a), k.zero(dtype)
    outputs = {}
    for name, combiner in COMBINERS.items():
        if (name, dtype) != ("add", "boolean"):
            totals = [combiner.reduce(a[first : first + 4], dtype=a.dtype) for first in (0, 4, 8)]
            outputs[name] = k.output(np.zeros_like(a), np.repeat(np.array(totals, a.dtype), 4)[:10], name)
    k.op("items", [10], attributes=[4, 2, 6])
    with k.region(*["i64"] * 4) as (_, _, subgroup, lane):
        at = k.op("add", [k.op("mul", [subgroup, 4], "i64"), lane], "i64")
        k.op("meet", attributes=[0, 3], text="all come")
        for name, output in outputs.items():
            k.op("store", [output, at, k.op("across", [k.op("load", [source, at, pad], dtype)], dtype, text=name)])
        k.op("yield")


@cases(["i64"])
def called_functions(k, _dtype, _rng):
    k.functions.append("""function "deepest" depth 4 (%left: i64) {
        %zero = constant [0] : i64
        %one = constant [1] : i64
        %goes_on = lt %zero, %left : boolean
        %found = branch %goes_on : i64 () {
          %fewer = sub %left, %one : i64
          %inner = call %fewer "deepest" : i64
          yield %inner } () {
          %own = depth : i64
          yield %own }
        yield %found }""")
    k.used.add(("depth", "i64"))
    k.expect(k.op("call", [2], "i64", text="deepest"), np.int64(3), "depth")


@pytest.mark.parametrize("device", ["interp", "cpu", "opencl", "cuda"])
@pytest.mark.parametrize(("build", "dtype"), CASES)
def test_op(build, dtype, device, tmp_path):
    require_device(device)
    printed = built(build, dtype).check(device, tmp_path)
    assert printed == ("[task 0] rows [[0, 0], [1, 1]], scale 10\n" if build is phases_and_reports else "")


def test_the_cases_cover_the_table():
    used = set().union(*(built(*case.values).used for case in CASES))
    rows = re.findall(
        r"^TEGULA_OP\((\w+), (\w+), \w+, (\w+),",
        (ROOT / "src/ir/ops.def").read_text(),
        re.MULTILINE,
    )
    # The tests of tests/kernels/products.cpp, dot_products.cpp, block_scaled.cpp and test_debugger.py have these.
    rows = [row for row in rows if row[0] not in ("fetch", "unpack", "scaled_mma", "statement")]
    assert len(rows) > 70
    assert {name for name, _, _ in rows} == {name for name, _ in used}
    untyped = {"control", "report", "select", "wait", "barrier", "counter", "task"}
    typed = [(name, types) for name, family, types in rows if not untyped & {name, family}]
    assert {(name, dtype) for name, types in typed for dtype in TYPE_CLASSES[types]} - used == set()


def test_the_interpreter_refuses_lowered_code_that_leaves_its_memory(tmp_path):
    k = Kernel()
    k.case(
        "read_at",
        [k.memory(np.zeros(4, int)), 4, k.constant(np.array(True)), 0],
        np.int64(0),
    )
    assert "offset 4 of memory that spans 0 to 3" in k.run("interp", tmp_path).stderr
