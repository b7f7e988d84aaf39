"""Shapes and control flow that depend on data, against ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from harness import BINARIES, UNSUPPORTED, Net, difference, onnx_runtime, parse, reference

floats, integers = np.float32, np.int64
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return floats(RANDOM.uniform(-1, 1, shape))


def agree(tegula, model, oracle=onnx_runtime, **feeds):
    feeds = {name: np.asarray(value) for name, value in feeds.items()}
    for ours, theirs in zip(tegula.run(model, feeds), oracle(model, feeds), strict=True):
        assert difference(ours, theirs) is None


def command(tegula, name, model, *flags, **feeds):
    onnx.save(model, tegula.folder / "model.onnx")
    for input_name, value in feeds.items():
        np.save(tegula.folder / f"{input_name}.npy", value)
        flags += ("--input", f"{input_name}={tegula.folder / input_name}.npy")
    arguments = [BINARIES / "tegula", name, tegula.folder / "model.onnx", "--device", tegula.device, "--json", *flags]
    return json.loads(subprocess.run(arguments, stdout=subprocess.PIPE, timeout=300, check=True).stdout)


def program_of(tegula, model):
    onnx.save(model, tegula.folder / "printed.onnx")
    arguments = [BINARIES / "tegula", "opt", tegula.folder / "printed.onnx"]
    return subprocess.run(arguments, stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout


# ---- Arguments from data


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_arguments_from_data(interp, operands):
    net = Net(operands=operands)
    x = net.op("Relu", net.data((2, 3, 4)))

    def given(*values):
        return net.op("Neg", net.input(-integers(values)))

    for shape in [(4, 6), (0, -1), (-1, 0, 2, 2), (24,)]:
        net.case("Reshape", x, given(*shape))
    net.case("Reshape", x, net.op("Concat", [2], given(3), [-1], axis=0))
    net.case("Slice", x, given(1, -1), given(2**63 - 1, -(2**63)), given(1, -1), given(1, -2))
    net.case("Slice", x, given(3, -3), given(1, 3), given(1, 2))
    net.case("Pad", x, given(0, 1, -2, 1, 0, 3))
    net.case("Pad", x, given(2, 1), None, given(2), mode="reflect")
    net.case("Expand", x, given(2, 1, 1, 1))
    net.case("Tile", x, given(2, 0, 1))
    net.case("Split", x, given(1, 0, 3), axis=2, results=3)
    net.case("ReduceSum", net.op("Unsqueeze", x, given(0, -1)), given(2), keepdims=0)
    net.case("ConstantOfShape", given(3, 2))
    net.case("Range", *(net.input(np.asarray(bound)) for bound in integers([9, -3, -4])))
    net.case("TopK", x, given(2), results=2)
    net.case("ReduceMax", x, net.op("Sub", net.op("Shape", x, end=1), [1]))
    interp.check(net)


@pytest.mark.parametrize("shape", [(4, 3, 2), (0, -1, 2), (-1, 0, 0), (24, 1, -1), (0, 0, 0), (1, 1, 24)])
def test_one_program_serves_every_shape_that_data_gives(interp, shape):
    model = parse("m (float[a, 3, 4] x, int64[3] shape) => (float[p, q, r] y) { z = Reshape(x, shape)  y = Neg(z) }")
    agree(interp, model, x=noise(2, 3, 4), shape=shape)


@pytest.mark.parametrize("bounds", [(2**60, 2**60 + 7, 3), (2**62, -(2**61), -(2**60)), (5, 5, 1), (3, 0, 2)])
def test_a_range_whose_bounds_are_no_extents(interp, bounds):
    model = parse("m (int64 a, int64 b, int64 c) => (int64[n] y) { y = Range(a, b, c) }")
    feeds = dict(zip("abc", integers(bounds), strict=True))
    agree(interp, model, lambda *_: [integers(range(*bounds))], **feeds)


def test_extents_keep_short_formulas_through_many_segments(interp):
    step = "e{0} = Concat<axis = 0>(v{0}, v0)  g{0} = Greater(e{0}, nought)  c{0} = Compress(e{0}, g{0})"
    steps = " ".join(step.format(i) + f"  v{i + 1} = Slice(c{i}, one, end)" for i in range(9))
    model = parse(f"m (float[n] v0) => (float[k] v9) {{ {steps} }}", nought=floats(0), one=[1], end=[2**62])
    assert not any("(" in line.partition("symbols")[2] for line in program_of(interp, model).splitlines()[9:])
    agree(interp, model, v0=noise(50))


def test_a_list_whose_length_varies(interp):
    model = parse("m (float[6] x, int64[n] shape) => (float y) { y = Reshape(x, shape) }")
    for shape in [[6], [3, -1], [1, 2, 3]]:
        agree(interp, model, x=noise(6), shape=shape)


def test_values_cross_segments(tegula):
    """Weights, constants made of them, shapes and activations are all read again after a count."""
    model = parse(
        """m (float[n, 70] x, bool[n] keep) => (float[k, 70] y, float[n, 70] same, int64[2] shape, float[70, 70] wt) {
          wt = Transpose(w)  shape = Shape(x)  h = MatMul(x, wt)  same = Identity(x)
          rows = Compress<axis = 0>(h, keep)
          g = MatMul(rows, wt)  flat = Flatten<axis = 0>(h)  back = Reshape(flat, shape)
          top = ReduceMax<keepdims = 0>(back)  y = Add(g, top) }""",
        w=noise(70, 70) / 8,
    )
    agree(tegula, model, x=noise(5, 70), keep=[True, False, True, True, False])


@pytest.mark.parametrize("x", [[0, 0, 0], [0, 5, 0], [4, 0, 6]])
def test_a_rank_that_depends_on_a_count(interp, x):
    model = parse("m (float[3] x) => (int64[n] y) { at = NonZero(x)  few = Squeeze(at)  y = Neg(few) }")
    agree(interp, model, x=floats(x))


def test_what_is_unsupported_after_a_graph_break(interp):
    model = parse("m (float[3] x) => (int64[n] y) { at = NonZero(x)  y = Unsqueeze(at, axes) }", axes=range(7))
    assert "rank 9; the limit is 8: once, at Unsqueeze 'y'" in interp.refusal(model, {"x": noise(3)}, UNSUPPORTED)


def test_constants_that_must_be_read(interp):
    model = parse(
        """m (float[n] x) => (float[k] y, float[k] z) {
          at = NonZero(mask)  row = Squeeze(at, zero)  y = Gather(x, row)
          positive = NonZero(x)  count = Size(positive)  scale = Cast<to = 1>(count)
          again = Gather(x, row)  z = Mul(again, scale) }""",
        mask=noise(100) > 0,
        zero=[0],
    )
    agree(interp, model, x=noise(100))


@pytest.mark.parametrize(
    ("node", "value", "message"),
    [
        ("Reshape", [5, 5], "Reshape 'y' needs"),
        ("Reshape", [-1, -1], "Reshape 'y' needs"),
        ("Unsqueeze", [0, 9], "Unsqueeze 'y' needs 'axes' to be different axes of a tensor of rank 4"),
        ("ReduceSum", [1, -1], "ReduceSum 'y' needs 'axes' to be different axes of a tensor of rank 2"),
        ("Expand", [2**30, 2**20], "Expand 'y' needs"),
        ("Tile", [2**22, 2**22], "out of memory"),
        ("Tile", [1, -1], "Tile 'y': the inputs do not suit the model: 'repeats' cannot be -1"),
        ("Reshape", [2**60, 1], "'shape' cannot be 1152921504606846976"),
    ],
)
def test_arguments_that_do_not_suit(interp, node, value, message):
    model = parse(f"m (float[2, 3] x, int64[2] given) => (float y) {{ y = {node}(x, given) }}")
    assert message in interp.refusal(model, {"x": noise(2, 3), "given": integers(value)})


# ---- Selecting


@pytest.mark.parametrize("operands", ["static", "symbolic", "constant"])
def test_nonzero_and_compress(tegula, operands):
    net = Net(operands=operands)
    x = net.random((3, 5, 11), low=-1, high=1).round()
    x[0, 0, :2] = np.nan, -0.0
    x = net.data(x)
    net.case("NonZero", x)
    net.case("Compress", x, net.data(net.random((4,), np.bool_)), axis=-2)
    net.case("Compress", x, net.data(net.random((165,), np.bool_)))
    tegula.check(net)


def test_nonzero_of_each_kind(interp):
    net = Net()
    for dtype in [np.bool_, np.uint8, np.int32, np.int64, np.float16]:
        for shape in [(0,), (2, 0, 3), (1,), (64,), (2, 65)]:
            net.case("NonZero", net.data(net.random(shape, dtype)))
    interp.check(net, reference)


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(tegula, is_sorted):
    net = Net(operands="symbolic")
    net.case("Unique", net.data(net.random((9, 11), np.int64, -20, 20)), sorted=is_sorted, results=4)
    net.case("Unique", net.data(floats(net.random((2, 40, 2), np.int8, 0, 1))), axis=1, sorted=is_sorted, results=4)
    tegula.check(net)


def test_unique_of_few(interp):
    for values in [[], [7], [7, 7]]:
        net = Net()
        net.case("Unique", net.data(integers(values)), results=4)
        interp.check(net, [integers(part) for part in np.unique(integers(values), True, True, True)])


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(tegula, centred):
    net = Net(operands="symbolic")
    boxes = net.data(net.random((2, 150, 4), low=0, high=8), fixed=[2])
    scores = net.data(net.random((2, 3, 150)).round(1))  # with ties
    for limits in [([7], floats([0.3]), floats([0.5])), (net.input(integers([2**62])), floats([0.1])), ()]:
        net.case("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)
    tegula.check(net)


def test_non_max_suppression_of_many_boxes(cpu):
    net = Net()
    corners = net.random((1, 9000, 2), low=0, high=100)
    boxes = np.concatenate([corners, corners + net.random(corners.shape, low=2, high=9)], -1)
    scores = net.random((1, 2, 9000)).round(2)
    net.case("NonMaxSuppression", net.data(boxes), net.data(scores), [9000], floats([0.2]))
    cpu.check(net)


@pytest.mark.parametrize("threshold", [0.5, 9.0])
def test_a_detector_s_tail_with_and_without_finds(tegula, threshold):
    model = parse(
        """m (float[n, 4] boxes, float[n] scores, float threshold) => (float[k, 3] y, float total, float[j, 4] all) {
          good = Greater(scores, threshold)  at = NonZero(good)  rows = Squeeze(at, zero)
          b = Gather(boxes, rows)  s = Gather(scores, rows)
          b3 = Unsqueeze(b, zero)  s3 = Unsqueeze(s, front)
          kept = NonMaxSuppression(b3, s3, most, overlap)
          which = Gather<axis = 1>(kept, two)  best = Gather(b, which)
          product = MatMul(best, w)  y = Softmax(product)
          total = ReduceSum<keepdims = 0>(best)  all = Concat<axis = 0>(best, boxes) }""",
        zero=[0], front=[0, 1], two=2, most=[10], overlap=floats([0.2]), w=noise(4, 3),
    )  # fmt: skip
    agree(tegula, model, boxes=noise(90, 4), scores=noise(90), threshold=floats(threshold))


# ---- If

MERGED = """m (float[1, n, 70] x, float[1, p, 70] past, bool[1] cached)
  => (float[1, n, 70] y, float[1, q, 70] present) {
  y, present = If(cached) <
    then_branch = with_past () => (float[1, n, 70] out, float[1, q, 70] keys) {
      new = MatMul(x, w)  keys = Concat<axis = 1>(past, new)  t = Transpose<perm = [0, 2, 1]>(keys)
      scores = MatMul(x, t)  shares = Softmax(scores)  out = MatMul(shares, keys) },
    else_branch = without () => (float[1, n, 70] out, float[1, q, 70] keys) {
      keys = MatMul(x, w)  out = Tanh(keys) }> }"""


@pytest.mark.parametrize("cached", [False, True])
def test_a_merged_decoder(tegula, cached):
    agree(tegula, parse(MERGED, w=noise(70, 70) / 8), x=noise(1, 2, 70), past=noise(1, 5, 70), cached=[cached])


def test_an_input_of_the_other_branch_may_have_any_extent(interp):
    model = parse(MERGED.replace("[1, p, 70]", "[1, n, 70]"), w=noise(70, 70) / 8)
    agree(interp, model, x=noise(1, 2, 70), past=noise(1, 0, 70), cached=[False])


@pytest.mark.parametrize("x", [[[1, 0, 2]], [[1, 0, 2], [0, 0, -7]], [[0, 0, 0]] * 3])
def test_a_branch_on_shapes_that_needs_data(interp, x):
    model = parse(
        """m (float[n, 3] x) => (int64[a, b] y) {
          n = Shape<end = 1>(x)  is_one = Equal(n, one)
          y = If(is_one) <
            then_branch = t () => (int64[a, b] r) { row = Squeeze(x, zero)  r = NonZero(row) },
            else_branch = e () => (int64[a, b] r) {
              total = ReduceSum<keepdims = 0>(x)  nought = Constant<value_float = 0.0>()  is_low = Less(total, nought)
              r = If(is_low) <then_branch = t2 () => (int64[a, b] s) { s = NonZero(x) },
                              else_branch = e2 () => (int64[a, b] s) { s = Cast<to = 7>(x) }> }> }""",
        one=[1],
        zero=[0],
    )
    agree(interp, model, x=floats(x))


def test_inputs_that_one_segment_reads_must_agree_on_a_name(interp):
    model = parse(MERGED.replace("[1, p, 70]", "[1, n, 70]"), w=noise(70, 70))
    feeds = {"x": noise(1, 2, 70), "past": noise(1, 3, 70), "cached": np.array([True])}
    assert "share the extent 'n', but it is 2 in one and 3 in the other" in interp.refusal(model, feeds)


SQUEEZING = """n = Shape<end = 1>({0})  is_one = Equal(n, one)
  {1} = If(is_one) <then_branch = t () => (float r) {{ r = Squeeze({0}, zero) }},
                    else_branch = e () => (float s) {{ s = Identity({0}) }}>"""


@pytest.mark.parametrize("rows", [1, 3])
def test_branches_that_differ_in_rank(interp, rows):
    nodes = SQUEEZING.format("x", "few")
    model = parse(f"m (float[n, 4] x) => (float y) {{ {nodes}  y = Softmax<axis = 0>(few) }}", one=[1], zero=[0])
    assert "case f32 of rank 2" in program_of(interp, model)
    agree(interp, model, x=noise(rows, 4))


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_carried_value_whose_rank_changes(interp, trips):
    model = parse(
        f"""m (int64 trips, float[1, 1, 4] x) => (float y) {{
          last = Loop(trips, "", x) <body = b (int64 i, bool c, float v) => (bool d, float next) {{
            d = Identity(c)  {SQUEEZING.format("v", "few")}  next = Add(few, few) }}>
          y = Neg(last) }}""",
        one=[1],
        zero=[0],
    )
    x = noise(1, 1, 4)
    agree(interp, model, lambda *_: [-x.reshape(x.shape[min(trips, 2) :]) * 2**trips], trips=trips, x=x)


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_branch_that_cannot_run_matters_only_if_it_is_taken(interp, is_taken):
    model = parse(
        """m (bool c, float[3] x) => (float[n] y) {
          y = If(c) <then_branch = t () => (float[n] r) { r = Reshape(x, two) },
                     else_branch = e () => (float[n] s) { s = Neg(x) }> }""",
        two=[2],
    )
    if is_taken:
        assert "Reshape 'r'" in interp.refusal(model, {"c": np.array(True), "x": noise(3)})
    else:
        agree(interp, model, lambda _, feeds: [-feeds["x"]], c=False, x=noise(3))


# ---- Loop and Scan

DOUBLING = """m (int64 most, bool first, float[3] x, float bound)
  => (float[3] y, float[n] all, float[k, 3] each, int64[k] counts) {{
  y, all, each, counts = Loop({}, x, x) <
    body = b (int64 i, bool c, float[3] v, float[m] joined)
      => (bool more, float[3] next, float[l] longer, float[3] old, int64 j) {{
      next = Add(v, v)  top = ReduceMax<keepdims = 0>(next)  more = Less(top, bound)
      longer = Concat<axis = 0>(joined, next)  old = Identity(v)  j = Mul(i, i) }}> }}"""


@pytest.mark.parametrize(
    ("operands", "most", "first"),
    [
        ("most, first", 3, True),
        ("most, first", 0, True),
        ("most, first", -2, True),
        ("most, first", 5, False),
        ('most, ""', 99, False),
        ('"", first', 0, True),
    ],
)
def test_loop(tegula, operands, most, first):
    agree(tegula, parse(DOUBLING.format(operands)), most=most, first=first, x=floats([1, -2, 3]), bound=floats(1000))


def test_nested_loops_with_counts_inside(tegula):
    model = parse(
        """m (float[n, 5] x) => (float[n] sums, int64 total) {
          shape = Shape(x)  n = Gather(shape, nought)
          total, sums = Loop(n, yes, nought) <body = rows (int64 i, bool c, int64 so_far)
            => (bool d, int64 more, float sum) {
            d = Identity(c)  row = Gather(x, i)  good = Greater(row, zero)  kept = Compress(row, good)
            count = Size(kept)  more = Add(so_far, count)
            sum = Loop(count, yes, zero) <body = items (int64 j, bool e, float s) => (bool f, float t) {
              f = Identity(e)  at = Unsqueeze(j, front)  end = Add(at, one)  item = Slice(kept, at, end)
              number = Squeeze(item, front)  t = Add(s, number) }> }> }""",
        nought=0, one=1, front=[0], zero=floats(0), yes=True,
    )  # fmt: skip
    agree(tegula, model, x=np.concatenate([noise(3, 5), -np.ones((1, 5), floats)]))


def test_a_scan_output_must_keep_its_shape(interp):
    model = parse(
        """m (int64 n) => (int64[a, b] y) { y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, int64[k] r) {
          d = Identity(c)  r = Range(zero, i, one) }> }""",
        zero=0,
        one=1,
    )
    assert "Loop 'y': i64[1] does not go together with i64[0]" in interp.refusal(model, {"n": integers(3)})


def test_more_trips_compile_no_more_kernels(tmp_path, cpu, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_DIR", "")
    model = parse(
        """m (int64 n, float[1, 70] x) => (float[k, 70] all) {
          last, all = Loop(n, "", x, x) <
            body = b (int64 i, bool c, float[1, 70] v, float[m, 70] past)
              => (bool d, float[1, 70] u, float[l, 70] present) {
              d = Identity(c)  p = MatMul(v, w)  u = Tanh(p)  present = Concat<axis = 0>(past, u) }> }""",
        w=noise(70, 70),
    )
    few, many = (command(cpu, "bench", model, n=integers(n))["kernels_compiled"] for n in (100, 400))
    assert 0 < few == many


CELL = """body = b (float[2] h, float[2] a, float[2] b) => (float[2] next, float[2] seen, float[2] twice) {
  p = Mul(h, a)  next = Add(p, b)  seen = Identity(next)  twice = Add(a, a) }"""


@pytest.mark.parametrize("length", [1, 5])
def test_scan(tegula, length):
    model = parse(
        f"""m (float[2] h0, float[n, 2] x, float[2, n] z) => (float[2] last, float[2, n] all, float[n, 2] others) {{
          last, all, others = Scan(h0, x, z) <num_scan_inputs = 2, scan_input_axes = [0, -1],
            scan_input_directions = [1, 0], scan_output_axes = [-1, 0], scan_output_directions = [0, 1], {CELL}> }}"""
    )
    agree(tegula, model, h0=noise(2), x=noise(length, 2), z=noise(2, length))


def test_scan_of_nothing(interp):
    model = parse(
        f"""m (float[2] h0, float[n, 2] x) => (float[2] last, float[n, 2] all, float[2, n] others) {{
          last, all, others = Scan(h0, x, x) <num_scan_inputs = 2, scan_output_axes = [0, 1], {CELL}> }}"""
    )
    agree(interp, model, lambda _, feeds: [feeds["h0"], noise(0, 2), noise(2, 0)], h0=noise(2), x=noise(0, 2))


def test_scan_of_opset_8(tegula):
    model = parse(
        f"""m (int64[3] lengths, float[3, 2] h0, float[3, 4, 2] x, float[3, 4, 2] z)
            => (float[3, 2] last, float[3, 4, 2] all, float[3, 4, 2] others) {{
          last, all, others = Scan(lengths, h0, x, z) <num_scan_inputs = 2, directions = [0, 1], {CELL}> }}""",
        opset=8,
    )
    agree(tegula, model, lengths=[4, 1, 3], h0=noise(3, 2), x=noise(3, 4, 2), z=noise(3, 4, 2))


# ---- Sequences


def test_a_list_that_a_loop_appends_to(tegula):
    model = parse(
        """m (float[n, 3] x, int64[k] sizes) => (float[n, 3] joined, float[3, k] stacked) {
          parts = SplitToSequence(x, sizes)  count = SequenceLength(parts)  none = SequenceEmpty()
          all, sums = Loop(count, "", none, none) <
            body = b (int64 i, bool c, seq(float) a, seq(float) s) => (bool d, seq(float) a2, seq(float) s2) {
              d = Identity(c)  part = SequenceAt(parts, i)  e = Exp(part)  a2 = SequenceInsert(a, e)
              sum = ReduceSum<keepdims = 0>(part, front)  s2 = SequenceInsert(s, sum, zero) }>
          joined = ConcatFromSequence<axis = 0>(all)  stacked = ConcatFromSequence<axis = -1, new_axis = 1>(sums) }""",
        front=[0],
        zero=0,
    )
    agree(tegula, model, x=noise(9, 3), sizes=[2, 4, 3])


@pytest.mark.parametrize("trips", [1, 4])
def test_items_whose_extents_each_iteration_counts_anew(interp, trips):
    """One symbol stands for the count in every iteration, so it cannot describe the items that earlier ones left."""
    model = parse(
        """m (int64 trips, float[4, 6] x) => (float[n] y) {
          none = SequenceEmpty()
          all = Loop(trips, "", none) <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) more) {
            d = Identity(c)  row = Gather(x, i)  good = Greater(row, nought)  kept = Compress(row, good)
            more = SequenceInsert(s, kept) }>
          first = SequenceAt(all, zero)  y = Neg(first) }""",
        zero=0,
        nought=floats(0),
    )
    agree(interp, model, trips=trips, x=floats(np.tri(4, 6) * [1, 2, 3, 4, 5, 6]))


def test_a_sequence_of_several_ranks(interp):
    net = Net()
    mixed = net.op("SequenceConstruct", net.data((2, 3)), net.data((4,)))
    for position in (0, 1):
        net.case("Relu", net.op("SequenceAt", mixed, position))
    interp.check(net)


def test_sequence_operators(interp):
    net = Net()
    x = net.data((4, 5))
    columns = net.op("SplitToSequence", x, axis=1, keepdims=0)
    pairs = net.op("Identity", net.op("SplitToSequence", x, 2, axis=-1))
    made = net.op("SequenceInsert", net.op("SequenceConstruct", x, floats([[1] * 5]), x), net.op("Neg", x), -1)
    for sequence in columns, pairs, net.op("SequenceErase", made, 0), net.op("SequenceErase", made):
        net.case("SequenceLength", sequence)
        net.case("SequenceAt", sequence, -1)
        net.case("Relu", net.op("SequenceAt", sequence, np.int32(1)))
    net.case("ConcatFromSequence", made, axis=0)
    interp.check(net)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("two = Constant<value_int = 2>()  y = SequenceAt(s, two)", "SequenceAt 'y': the position 2 is outside"),
        ("y = Relu(s)", "Relu 'y': it takes no sequence"),
        ("y = SequenceLength(x)", "SequenceLength 'y': input 0 must be a sequence"),
        ("e = SequenceEmpty()  y = ConcatFromSequence<axis = 0>(e)", "the sequence is empty"),
    ],
)
def test_misused_sequences(interp, nodes, message):
    model = parse(f"m (float[2] x) => (float[2] y) {{ s = SequenceConstruct(x, x)  {nodes} }}")
    assert message in interp.refusal(model, {"x": noise(2)})


@pytest.mark.parametrize(
    "text",
    [
        "m (float[2] x) => (seq(float[2]) s) { s = SequenceConstruct(x) }",
        "m (seq(float[2]) x) => (int64 n) { n = SequenceLength(x) }",
        "m (optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }",
    ],
)
def test_a_model_s_own_values_are_tensors(interp, text):
    assert "not a dense tensor" in interp.refusal(parse(text), status=UNSUPPORTED)


# ---- The command

FINDING = "m (float[8] x) => (int64[1, found] y) { r = Relu(x)  at = NonZero(r)  y = Add(at, at) }"


def test_explain_stops_at_the_first_question(cpu):
    explained = command(cpu, "explain", parse(FINDING))
    assert explained["outputs"] == [{"name": "y", "dtype": "i64", "shape": [1, "found"]}]
    assert "Relu 'r'" in explained["kernels"][0]["nodes"]
    assert (explained["kernels"][-1]["name"], explained["kernels"][-1]["nodes"]) == ("host", ["NonZero 'at'"])


def test_verify(interp):
    process, _ = interp.attempt(parse(FINDING), {"x": noise(8)}, "--verify")
    assert "Verified" in process.stdout, process.stderr


def test_modelled_time_covers_every_trip(sim):
    model = parse(DOUBLING.format("most, first"))
    feeds = {"first": True, "x": noise(3), "bound": floats(np.inf)}
    few, many = (command(sim, "bench", model, most=integers(most), **feeds)["median_ms"] for most in (2, 20))
    assert 8 * few < many < 14 * few


def test_two_sequences_that_grow_from_one_keep_their_own_items(interp):
    net = Net()
    a, b, c = (net.data((length, 2)) for length in (1, 2, 3))
    stem = net.op("SequenceConstruct", a)
    left, right = net.op("SequenceInsert", stem, b), net.op("SequenceInsert", stem, c)
    regrown = net.op("SequenceInsert", net.op("SequenceErase", left), a)
    for sequence in stem, left, right, regrown:
        net.case("ConcatFromSequence", sequence, axis=0)
    interp.check(net)
