"""Attention, norms and RoPE as exporters spell them, against ONNX Runtime on the same graph."""

import numpy as np
import pytest
from harness import Net, Tegula, require_device

LOWEST, HIDDEN = np.finfo(np.float32).min, np.float32(-np.inf)
ZERO = np.float32(0)
BATCH, HEADS, QUERIES, PAST = 2, 2, 150, 70
KEYS = QUERIES + PAST


@pytest.fixture(params=["cpu", "sim:rcar-v3h", "opencl", "cuda"])
def device(request, tmp_path):
    require_device(request.param)
    return Tegula(tmp_path, request.param)


class Layer:
    """Attention over a KV cache, on operands of its own. Its steps add nodes, and give their results."""

    def __init__(self, net):
        self.net = net
        self.q, past, k, self.v = (
            net.data((BATCH, HEADS, length, 16), fixed=[1, 3]) for length in (QUERIES, PAST, QUERIES, QUERIES)
        )
        self.k, self.v = (net.op("Concat", past, each, axis=2) for each in (k, self.v))
        self.queries, self.past, self.keys = (
            net.op("Gather", net.op("Shape", x), np.int64(2)) for x in (self.q, past, self.k)
        )

    def scores(self):
        products = self.net.op("MatMul", self.q, self.net.op("Transpose", self.k, perm=[0, 1, 3, 2]))
        return self.net.op("Div", products, np.float32(3))

    def positions(self, shift=0):
        """Of the keys, and of the queries as a column."""
        net, one = self.net, np.int64(1)
        query = net.op("Add", net.op("Range", self.past, self.keys, one), np.int64(shift))
        return net.op("Range", np.int64(0), self.keys, one), net.op("Unsqueeze", query, [1])

    def causal(self, shift=0):
        return self.net.op("LessOrEqual", *self.positions(shift))

    def window(self, length):
        return self.net.op("And", self.causal(), self.net.op("Greater", *self.positions(-length)))

    def triangle(self, value):
        shape = self.net.op("Concat", *(self.net.op("Unsqueeze", x, [0]) for x in (self.queries, self.keys)), axis=0)
        return self.net.op("Trilu", self.net.op("Expand", value, shape), self.net.op("Add", self.past, np.int64(1)))

    def table(self):
        """As GPT-2 has it: a slice of a constant."""
        first, end = (self.net.op("Unsqueeze", x, [0]) for x in (self.past, self.keys))
        rows = self.net.op("Slice", np.tri(256, dtype=np.bool_), first, end, [0])
        return self.net.op("Slice", rows, [0], end, [1])

    def unpadded(self):
        """The first sequence is padded on the left, so under a causal mask its first queries see nothing."""
        return self.net.data(np.arange(KEYS) >= np.reshape([PAST + 20, 0], (BATCH, 1, 1, 1)))

    def added(self, seen, value):
        return self.net.op("Add", self.scores(), self.net.op("Where", seen, ZERO, value))

    def finish(self, scores, clears=False):
        probs = self.net.op("Softmax", scores)
        if clears:
            probs = self.net.op("Where", self.net.op("IsNaN", probs), ZERO, probs)
        self.net.case("MatMul", probs, self.v)


def count_of(kernels, name):
    return sum(name in kernel["name"] for kernel in kernels)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_masks_that_are_diagonals_are_never_stored(device, operands):
    net = Net(operands=operands)
    a, b, c, d, e = (Layer(net) for _ in range(5))
    a.finish(net.op("Where", a.causal(), a.scores(), LOWEST))
    b.finish(net.op("Where", net.op("Not", b.window(40)), LOWEST, b.scores()))
    c.finish(net.op("Add", c.triangle(HIDDEN), c.scores()))
    d.finish(d.added(net.op("And", d.causal(), d.unpadded()), HIDDEN), clears=True)
    e.finish(e.added(e.causal(-PAST - 5), HIDDEN))  # the first rows are NaN
    device.check(net)
    kernels = device.explain(net)
    assert count_of(kernels, "flash_attention") == 5
    assert count_of(kernels, "rowmin") == 0  # which would look for the band
    assert not any(f"{QUERIES}, {KEYS}" in kernel["schedule"] for kernel in kernels)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_other_masks_give_bounds_when_the_model_runs(device, operands):
    net = Net(operands=operands)
    a, b, c, d, e = (Layer(net) for _ in range(5))
    # A row that is all the lowest float sees every key, even a later one.
    a.finish(a.added(net.op("And", a.causal(), a.unpadded()), LOWEST))
    b.finish(net.op("Where", b.causal(-PAST - 5), b.scores(), LOWEST))
    padding = net.op("Where", c.unpadded(), ZERO, LOWEST)
    c.finish(net.op("Add", net.op("Where", c.table(), c.scores(), LOWEST), padding))
    # Documents that are packed into one sequence, one stray key, and a row with none.
    seen = np.arange(KEYS) // 60 == np.arange(PAST, KEYS)[:, None] // 60
    seen[100, 3], seen[40] = True, False
    d.finish(net.op("Where", net.data(seen), d.scores(), HIDDEN), clears=True)
    e.finish(net.op("Add", e.scores(), net.data(np.where(seen, net.random(seen.shape), LOWEST))))
    device.check(net)
    assert count_of(device.explain(net), "flash_attention") == 5


def test_a_score_can_outweigh_a_modest_mask(device):
    net = Net(operands="symbolic")
    layer = Layer(net)
    q, _, k, _ = net.feeds.values()
    q[..., 0], k[:, :, -1, 0] = 1, 60000
    layer.finish(layer.added(layer.causal(), np.float32(-10000)))
    device.check(net, tolerance=2e-3)  # as f32 rounds such scores


def test_several_masks_and_a_late_scale(device):
    net = Net(operands="symbolic")
    a, b = Layer(net), Layer(net)
    biased = net.op("Add", net.data((HEADS, 1, KEYS), fixed=[0]), a.scores())
    a.finish(net.op("Mul", net.op("Where", a.causal(), biased, HIDDEN), np.float32(0.7)))
    # The second mask brings back keys that the first hid.
    b.finish(net.op("Where", b.unpadded(), b.added(b.causal(), HIDDEN), np.float32(-1)))
    device.check(net)


@pytest.mark.parametrize("length", [KEYS, 1])
def test_a_mask_whose_length_is_not_provably_that_of_the_keys(device, length):
    net = Net(operands="symbolic")
    layer = Layer(net)
    mask = net.input(net.random((BATCH, 1, 1, length)), ["batch", 1, 1, "total"])
    layer.finish(net.op("Add", layer.scores(), mask))
    device.check(net)
    assert device.device == "cpu" or count_of(device.explain(net), "flash_attention") == 1


def test_attention_of_rank_3_with_shared_keys(device):
    net = Net()
    q, k, v = net.data((3, 70, 8)), net.data((8, 90)), net.data((1, 90, 12))
    scores = net.op("Where", np.tri(70, 90, dtype=np.bool_), net.op("MatMul", q, k), HIDDEN)
    net.case("MatMul", net.op("Softmax", scores), v)
    device.check(net)
    assert count_of(device.explain(net), "flash_attention") == 1


def test_one_query_in_a_kv_cache_of_fixed_size(device):
    net = Net()
    q, k, v = (net.data((2, 2, length, 16)) for length in (1, 700, 700))
    seen = net.op("Less", np.arange(700), net.data(np.reshape([10, 600], (2, 1, 1, 1))))
    scores = net.op("Where", seen, net.op("MatMul", q, net.op("Transpose", k, perm=[0, 1, 3, 2])), LOWEST)
    net.case("MatMul", net.op("Softmax", scores), v)
    device.check(net)
    assert count_of(device.explain(net), "attention_parts") == 1


def rotated(net, x, cosines, sines):
    first, second = net.op("Split", x, axis=3, num_outputs=2, results=2)
    turned = net.op("Concat", net.op("Neg", second), first, axis=3)
    return net.op("Add", net.op("Mul", x, cosines), net.op("Mul", sines, turned))


def test_scales_on_rotated_queries_and_on_keys_join_the_scores(device):
    net = Net(operands="symbolic")
    layer = Layer(net)
    q = net.op("Mul", rotated(net, layer.q, net.random((16,)), net.random((16,))), np.float32(0.3))
    k = net.op("Mul", net.op("Transpose", layer.k, perm=[0, 1, 3, 2]), np.float32(0.4))
    layer.finish(net.op("Where", layer.causal(), net.op("MatMul", q, k), HIDDEN))
    device.check(net)
    assert "mul" not in [kernel["name"] for kernel in device.explain(net)]


def test_norms_and_rope(tegula):
    net = Net(operands="symbolic")
    x = net.data((2, 3, 5, 24), fixed=[3])

    def normalised(y, axes):
        mean_square = net.op("ReduceMean", net.op("Pow", y, np.float32(2)), axes)
        net.case("Div", y, net.op("Sqrt", net.op("Add", mean_square, np.float32(0.1))))

    normalised(x, [-1])
    normalised(net.op("Sub", x, net.op("ReduceMean", x, [1, 2])), [1, 2])
    normalised(net.op("Sub", x, net.op("ReduceMean", x, [1])), [2])  # not its own mean
    net.expose(rotated(net, x, net.data((5, 24), fixed=[1]), net.data((2, 1, 5, 1))))
    tegula.check(net)
    assert count_of(tegula.explain(net), "neg") == 0
