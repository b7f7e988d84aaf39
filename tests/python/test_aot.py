"""Libraries from `tegula compile`, run from C programs, against ONNX Runtime."""

import os
import platform

import numpy as np
import onnx
import pytest
from harness import BINARIES, Net, onnx_runtime, reference, relative_error, type_code
from library import ERROR_CPU, ERROR_EXTENT, ERROR_FAULT, OK, Library, extents_of, feeds_at, output_of
from test_models import download_minilm, language_model, linear, mobilenet, resnet, sentences
from test_quantised import QuantisedNet
from test_random_graphs import BlockGrower

ARM = ("--target", "aarch64-linux-gnu")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a C compiler for x86-64")


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21, "test" : 1]>' + text)


def floats(*shape):
    return np.random.default_rng(sum(shape)).uniform(-1, 1, shape).astype(np.float32)


def test_a_network_gives_the_jits_bits_on_any_threads(tmp_path, cpu):
    net = Net()
    mobilenet(net, 1, 48)
    library = Library(tmp_path, net.model(), {}, "--threads", "3")
    assert library.constant("MAX_THREADS") == 3
    # Also more than the maximum; and a callback that makes no call, one, or too many, one after another.
    ((ours,),) = library.check(net.feeds, threads=(0, 1, 2, 3, 50, -1, -2, -6))
    assert ours.tobytes() == cpu.run(net.model(), net.feeds)[0].tobytes()
    symbols = output_of("nm", "--extern-only", "--format=just-symbols", library.folder / "libm.a")
    assert symbols.split() == [b"m_run"]


def test_a_network_for_a_board(tmp_path):
    """Its Winograd weights are transformed on the host, and packed for the board."""
    net = Net()
    x = net.convolution(net.data((1, 32, 20, 20)), 32, 40, (3, 3), pads=[1] * 4)
    net.expose(linear(net, net.op("Flatten", net.op("MaxPool", x, kernel_shape=[5, 5], strides=[5, 5])), 640, 70))
    library = Library(tmp_path, net.model(), {}, *ARM, "--cpu", "cortex-a53")
    library.check(net.feeds, emulated="cortex-a53")
    assert not output_of("aarch64-linux-gnu-nm", "-A", "--undefined-only", library.folder / "libm.a")


def test_a_language_model_serves_every_batch_and_length(tmp_path):
    net = Net(operands="symbolic")
    language_model(net, 2, 19)
    library = Library(tmp_path, net.model(), {"n2": "1..3", "n19": "1..64"})
    library.check(*(feeds_at(net, n2=1 + length % 3, n19=length) for length in [*range(1, 65), 1, 16, 17]))
    feeds = feeds_at(net, n2=1, n19=5)
    outputs = onnx_runtime(net.model(), feeds)
    for batch, length in (4, 5), (1, 65), (0, 5), (1, 0):
        assert library.status(feeds_at(net, n2=batch, n19=length), outputs) == ERROR_EXTENT
    wrong = {name: np.full_like(ids, 50) for name, ids in feeds.items()}
    answers = library.attempt([(threads, given, outputs) for threads in (0, 2) for given in (wrong, feeds)])
    assert [status for status, _ in answers] == [ERROR_FAULT, OK] * 2


def test_images_of_any_size(tmp_path):
    net = Net(operands="symbolic")
    resnet(net, 1, 19)
    library = Library(tmp_path, net.model(), {"n19": "24..33", "n22": "20..32"})
    library.check(*(feeds_at(net, n19=height, n22=width) for height, width in [(24, 20), (33, 32), (25, 31), (32, 21)]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEGULA_RANDOM_LIBRARIES", "4"))))
def test_random_nests_over_ranges(tmp_path, seed, monkeypatch):
    net = BlockGrower(seed).grow(4)
    given = {
        name: n
        for each in net.inputs
        for name, n in zip(extents_of(each), net.feeds[each.name].shape, strict=True)
        if name
    }
    monkeypatch.setenv("TEGULA_SCHEDULE_SEED", str(seed))
    ranges = {name: f"{max(n - 3, 1)}..{n + 9}" for name, n in given.items()}
    Library(tmp_path, net.model(), ranges).check(net.feeds)


def test_very_wide_ranges_stay_small(tmp_path):
    model = parsed("rows (float[a, b, c] x) => (float[a, b, c] y) { y = Softmax(x) }")
    library = Library(tmp_path, model, {"a": "1..1000", "b": "1..10000", "c": "0..1000000"})
    library.check(
        *({"x": floats(*shape)} for shape in [(1, 1, 1), (2, 3, 0), (3, 700, 17), (1, 2, 70001), (999, 1, 5)])
    )
    assert (library.folder / "libm.a").stat().st_size < 300_000


def test_the_workspace_fits_a_worst_case_in_the_middle_of_the_range(tmp_path):
    """The product has n (300 - n) elements, and must be stored since it is summed both ways."""
    net = Net()
    x = net.input(floats(7, 4), ["n", 4])
    rest = net.op("Slice", floats(4, 300), net.op("Shape", x, end=1), [300], [1])
    product = net.op("MatMul", x, rest)
    net.case("ReduceSum", product, [0])
    net.case("ReduceSum", product, [1])
    wide, middle = (Library(tmp_path, net.model(), {"n": n}, "--threads", "1") for n in ("129..299", "149..151"))
    wide.check(*({x: floats(n, 4)} for n in (129, 149, 150, 151, 256, 299)), threads=[0])
    assert abs(wide.constant("WORKSPACE_BYTES") - middle.constant("WORKSPACE_BYTES")) < 4000


def test_guards_branches_and_tensors_of_extents(tmp_path):
    model = parsed("""
        pairs (float[n] x, float[m] z) => (float[?, 2] y, int64[2] extents, float[?] chosen) {
            two = Constant<value_ints = [-1, 2]>()
            y = Reshape(x, two)
            extents = Shape(y)
            count = Size(x)
            limit = Constant<value_int = 11>()
            is_long = Greater(count, limit)
            chosen = If(is_long) <
                then_branch = long () => (float[?] sum) { sum = Add(x, z) },
                else_branch = short () => (float[?] negated) { negated = Neg(z) }>
        }""")
    library = Library(tmp_path, model, {"n": "0..40", "m": "1..40"})
    cases = [{"x": floats(n), "z": floats(m)} for n, m in [(2, 9), (10, 1), (12, 12), (12, 1), (40, 40), (10, 40)]]
    library.check(*cases)
    for n, m in (7, 7), (12, 13):
        assert library.status({"x": floats(n), "z": floats(m)}, onnx_runtime(model, cases[0])) == ERROR_EXTENT


def test_a_cache_that_starts_empty(tmp_path):
    model = parsed("""
        step (float[2, past, 8] cache, float[2, 1, 8] x) => (float[2, ?, 8] longer, float[2, 1, 8] y) {
            longer = Concat<axis = 1>(cache, x)
            keys = Transpose<perm = [0, 2, 1]>(longer)
            scores = MatMul(x, keys)
            shares = Softmax(scores)
            y = MatMul(shares, longer)
        }""")
    library = Library(tmp_path, model, {"past": "0..40"})
    library.check(*({"cache": floats(2, past, 8), "x": floats(2, 1, 8)} for past in (0, 1, 2, 15, 16, 17, 40)))


def test_custom_operators(tmp_path):
    model = parsed(
        "custom (float[n] x) => (float[?] a, float[?] b) { y = test.Power<exponent = 2.0>(x) a, b = test.Lagged(y) }"
    )

    def oracle(_, feeds):
        squares = feeds["x"] ** 2
        return [squares[1:] - squares[:-1], squares[1:] + squares[:-1]]

    library = Library(tmp_path, model, {"n": "1..50"}, "--plugin", BINARIES.parent / "lib" / "liboperators_plugin.so")
    library.check(*({"x": floats(n) + 2} for n in (1, 2, 50)), oracle=oracle)


def narrow_net():
    """Products of bytes, which are exact, and of f16."""
    net = QuantisedNet()
    a, zero = net.input(net.bytes((21, 70), np.uint8)), np.uint8(7)
    net.case("MatMulInteger", a, net.bytes((70, 37), np.int8), zero)
    net.case("Tanh", net.op("MatMul", net.input(net.random((5, 33), np.float16)), net.random((33, 20), np.float16)))
    return net


@pytest.mark.parametrize(
    ("flags", "has", "lacks"),
    [
        ((), None, ()),
        ((*ARM, "--cpu", "cortex-a53"), "cortex-a53", ()),
        ((*ARM, "--cpu", "neoverse-n1"), "neoverse-n1", ("cortex-a53", "cortex-a72")),
        # With no XSAVE, no system saves the wide registers.
        pytest.param(
            ("--cpu", "haswell"), "Haswell", ("qemu64", "IvyBridge", "Haswell,-xsave", "Haswell,-fma"), marks=on_x86
        ),
        pytest.param(("--cpu", "x86-64"), "qemu64", (), marks=on_x86),
    ],
)
def test_narrow_types_on_each_processor_and_an_error_on_the_others(tmp_path, flags, has, lacks):
    net = narrow_net()
    library = Library(tmp_path, net.model(), {}, *flags)
    # ONNX Runtime's sums of bytes saturate on a host with no VNNI.
    (outputs,) = library.check(net.feeds, oracle=reference, tolerance=4e-3, emulated=has)
    assert [library.status(net.feeds, outputs, 2, emulated) for emulated in lacks] == [ERROR_CPU] * len(lacks)


@on_x86
@pytest.mark.parametrize("processor", ["x86-64-v4", "alderlake", "sapphirerapids"])
def test_processors_that_the_emulator_lacks(tmp_path, processor):
    net = narrow_net()
    library = Library(tmp_path, net.model(), {}, "--cpu", processor)
    assert library.status(net.feeds, onnx_runtime(net.model(), net.feeds), emulated="Haswell") == ERROR_CPU


@pytest.mark.parametrize(("dtype", "allowed"), [("f16", 1e-2), ("bf16", 5e-2)])
def test_dtype_halves_the_weights(tmp_path, dtype, allowed):
    net = Net()
    net.expose(linear(net, net.data((9, 512)), 512, 512))
    library, expected = Library(tmp_path, net.model(), {}, "--dtype", dtype), onnx_runtime(net.model(), net.feeds)
    ((status, (ours,)),) = library.attempt([(2, net.feeds, expected)])
    assert status == OK
    assert 0 < relative_error(ours, expected[0]) < allowed
    assert (library.folder / "libm.a").stat().st_size < 512 * 512 * 3


def test_minilm_at_the_edges_of_its_size_classes(tmp_path):
    model = onnx.load(download_minilm("onnx/model.onnx"))
    library = Library(tmp_path, model, {"batch_size": 1, "sequence_length": "1..256"})
    library.check(*(sentences(1, length) for length in (1, 2, 16, 17, 33, 64, 65, 129, 256)), threads=[2])


@on_x86
@pytest.mark.parametrize("processor", ["x86-64", "tremont"])
def test_arithmetic_that_an_older_processor_lacks(tmp_path, processor):
    net, expected = Net(), []
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves[:-1].astype(np.float32) + halves[1:]) / 2
        near = np.concatenate([ties, np.nextafter(ties, 0), np.float32([65519, 65520, 1e38, 1e-40, -np.inf])])
        for x, dtype in (halves, np.float32), (near, np.float16):
            net.case("Cast", net.input(x), to=type_code(dtype))
            expected.append(x.astype(dtype))
    for dtype in np.float32, np.float64:
        x = np.concatenate([np.arange(-9, 9) / 4, [-0.0, np.inf, np.nan, 2**23 - 0.5, 0.5 - 2**52, 1e30]]).astype(dtype)
        for name, function in ("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.rint):
            net.case(name, net.input(x))
            expected.append(function(x))
    exact = len(expected)
    for dtype in np.float32, np.float64:
        x = np.linspace(0.01, 80, 999, dtype=dtype)
        for name, function in ("Exp", np.exp), ("Log", np.log), ("Sin", np.sin):
            net.case(name, net.input(x))
            expected.append(function(x.astype(np.longdouble)).astype(dtype))
    library = Library(tmp_path, net.model(), {}, "--cpu", processor)
    ((status, outputs),) = library.attempt([(0, net.feeds, expected)])
    assert status == OK
    for index, (ours, theirs) in enumerate(zip(outputs, expected, strict=True)):
        np.testing.assert_allclose(ours, theirs, rtol=0 if index < exact else 3 * np.finfo(ours.dtype).eps)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()
