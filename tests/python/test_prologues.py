"""Element-wise ops that join the kernel of the anchor after them."""

import numpy as np
import pytest
from harness import Net


def shifted(net, x):
    """Its padding would be 1, not 0, and it has a second source, a literal and one number from data."""
    other = net.op("Mul", net.data(net.random(net.feeds[x].shape)), np.float32(0.5))
    return net.op("Add", net.op("Max", net.op("Sub", x, other), net.input(np.asarray(np.float32(-1)))), np.float32(1))


def indices(net, shape, extent):
    given = net.data(net.random(shape, np.int32, 3, extent + 2))
    return net.op("Sub", net.op("Cast", given, to=7), 3)


CASES = {
    "scan": lambda net: net.case("CumSum", shifted(net, net.data((3, 70, 5))), 1),
    "scan of a transpose": lambda net: net.case("CumSum", net.op("Transpose", shifted(net, net.data((70, 9)))), 0),
    "gather of rows": lambda net: net.case("Gather", shifted(net, net.data((40, 70))), indices(net, (2, 3), 40)),
    "gather of elements": lambda net: net.case("Gather", shifted(net, net.data((300,))), indices(net, (130,), 300)),
    "sort": lambda net: net.case("TopK", shifted(net, net.data((2, 45))), [45], results=2),
    "top_k": lambda net: net.case("TopK", shifted(net, net.data((2, 700))), [3], results=2),
}


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_results(tegula, operands):
    net = Net(operands=operands)
    for case in CASES.values():
        case(net)
    rows = net.op("Neg", net.data(np.array([[1], [-4], [3]]), fixed=[1]))
    net.case("ScatterND", net.data((6, 70)), rows, shifted(net, net.data((3, 70))))
    net.case("NonZero", net.op("Less", net.data((150,)), np.float32(0.5)))
    tegula.check(net)


@pytest.mark.parametrize("case", CASES)
def test_one_kernel_does_it_all(cpu, case):
    net = Net()
    CASES[case](net)
    assert len(cpu.explain(net)) == 1


def test_what_is_costly_or_shared_keeps_its_own_kernel(cpu):
    for producer, is_shared in [("Exp", False), ("Neg", True)]:
        net = Net()
        x = net.op(producer, net.data((3, 70)))
        net.case("CumSum", x, 1)
        net.expose(*[x] * is_shared)
        assert len(cpu.explain(net)) == 2


def test_updates_made_from_the_data_read_it_as_it_was(tegula):
    net = Net()
    data = net.op("Relu", net.data((4, 70)))
    updates = net.op("Neg", net.op("Slice", data, [0], [3]))
    net.case("ScatterND", data, np.array([[1], [2], [0]]), updates)
    tegula.check(net)
