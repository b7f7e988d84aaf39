"""The operators that run on the scatter and sort kernels."""

import numpy as np
import pytest
from harness import FLOATS, SIGNED, UNSIGNED, Net, reference


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_repeated_indices_take_effect_in_order(tegula, operands):
    net = Net(operands=operands)
    expected = []
    for shape, count in [((7,), 300), ((5, 70), 9)]:
        data, updates = net.random(shape), net.random((count, *shape[1:]))
        indices = net.random((count, 1), np.int64, -shape[0], shape[0] - 1)
        for reduction, combine in [("none", lambda _, new: new), ("add", np.add)]:
            net.case("ScatterND", net.data(data), net.data(indices), net.data(updates), reduction=reduction)
            expected.append(data.copy())
            for (index,), update in zip(indices, updates, strict=True):
                expected[-1][index] = combine(expected[-1][index], update)
    tegula.check(net, expected, tolerance=0)


@pytest.mark.parametrize("operands", ["static", "symbolic", "constant"])
def test_scatters(interp, operands):
    net = Net(operands=operands)
    for dtype in [np.float32, np.int64]:
        data = net.data(net.random((4, 5, 6), dtype))
        for reduction in ["none", "add", "mul", "max", "min"]:
            indices, updates = net.random((3, 7, 2), np.int32, -5, 4), net.random((3, 7, 2), dtype)
            net.case("ScatterElements", data, net.data(indices), net.data(updates), axis=-2, reduction=reduction)
        indices = net.data(np.array([[[0, 1], [-1, 2]]]), fixed=[2])
        net.case("ScatterND", data, indices, net.data(net.random((1, 2, 6), dtype)))
        net.case("ScatterND", data, net.data(np.zeros((0, 1), np.int64)), net.data(np.zeros((0, 5, 6), dtype)))
    interp.check(net)


@pytest.mark.parametrize("index", [[0, 3], [2, 0], [0, -4]])
def test_a_scatter_out_of_range_names_its_node(tegula, index):
    net = Net()
    result = net.case("ScatterND", net.data((2, 3)), net.data(np.array([index])), net.data((1,)))
    message = tegula.refusal(net.model(), net.feeds)
    assert "out of range" in message
    assert result in message


def test_a_cache_is_written_at_each_sequences_place(cpu):
    net = Net(24, "symbolic")
    cache, update = net.data((2, 3, 7, 5)), net.data((2, 3, 4, 5))
    net.case("TensorScatter", cache, update, net.data(np.array([3, 1])))
    net.case("TensorScatter", cache, update, net.data(np.array([5, 13])), mode="circular")
    cpu.check(net, reference)


def top(x, count, axis, largest):
    keys = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # all NaNs are one, and the greatest
    order = np.argsort(-keys if largest else keys, axis, kind="stable").take(range(count), axis)
    return [np.take_along_axis(x, order, axis), order]


def check_top(tegula, net, cases):
    for x, count, axis, largest in cases:
        net.case("TopK", net.data(x), [count], axis=axis, largest=largest, results=2)
    tegula.check(net, [result for case in cases for result in top(*case)], tolerance=0)


def test_top_elements_keep_their_order(tegula):
    net = Net(operands="symbolic")
    special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, 2, -1e-40], np.float32)
    rows = net.rng.choice(special, (2, 331))
    cases = [(rows, 331, 1, 1), (rows, 70, 1, 0), (rows, 3, 1, 1), (rows, 0, 1, 1), (net.random((33, 3)), 33, 0, 0)]
    check_top(tegula, net, cases)


def test_top_elements_of_every_type(interp):
    net = Net()
    extremes = [np.array([np.iinfo(t).min, 0, 1, np.iinfo(t).max], t) for t in SIGNED + UNSIGNED]
    extremes += [np.array([np.finfo(t).min, -1, 1, np.finfo(t).max], t) for t in FLOATS]
    orders = [(0, 75), (1, 75), (0, 74), (1, 74)]
    check_top(interp, net, [(net.rng.choice(x, 75), k, 0, largest) for x in extremes for largest, k in orders])


def test_top_elements_of_a_long_row(cpu):
    net = Net(operands="symbolic")
    row = net.random((100_003,)).round(3)
    check_top(cpu, net, [(row, 300, 0, 1), (row, row.size, 0, 1)])


def test_top_elements_through_every_level_of_a_tournament(tegula):
    """4,097 elements need three levels. Ties span blocks, and the least integer is also what pads them."""
    net = Net(operands="symbolic")
    ties = net.rng.choice(np.array([np.iinfo(np.int32).min, 3], np.int32), (2, 4097), p=[0.99, 0.01])
    rising = np.arange(4097, dtype=np.float32)[None]
    check_top(tegula, net, [(ties, 130, 1, 1), (ties, 70, 1, 0), (rising, 66, 1, 1), (rising[:, :64], 63, 1, 0)])


def test_older_opsets(interp):
    net = Net(9)
    net.case("TopK", net.data((3, 9)), k=4, results=2)
    net.case("Scatter", net.data((3, 4)), net.data(np.array([[1, 0], [3, 2]])), net.data((2, 2)), axis=1)
    interp.check(net)


def test_more_top_elements_than_there_are(interp):
    net = Net()
    net.case("TopK", net.data((3,)), [4], results=2)
    assert "needs 4 elements, but has 3" in interp.refusal(net.model(), net.feeds)
