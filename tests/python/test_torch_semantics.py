"""What a compiled function does besides computing: shapes, aliasing, updates, errors, randomness and autograd."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_harness import Pair, assert_same, check, compiled, fresh_compiler  # noqa: F401

import tegula.torch


def test_the_report_says_what_pytorch_kept_and_why(monkeypatch, capsys):
    monkeypatch.setenv("TEGULA_TORCH_REPORT", "1")
    x, w = torch.randn(10, 20), torch.randn(20, 30)
    (report,) = check(lambda x, w: (x @ w).lgamma().relu(), x, w, kept=["aten.lgamma"])
    assert [(op.operator, op.arithmetic, op.reason) for op in report.ops] == [
        ("aten.mm", 2 * 10 * 20 * 30, ""),
        ("aten.lgamma", 300, "this operator"),
        ("aten.relu", 300, ""),
    ]
    assert (report.kind, report.share, len(report.explain())) == ("inference", 12300 / 12600, 2)
    assert "PyTorch: 1 aten.lgamma, as Tegula lacks this operator" in capsys.readouterr().err


def test_what_the_tensor_library_refuses_stays_with_pytorch():
    x = torch.randn(9, dtype=torch.float64)
    (report,) = check(lambda x: (x * 9).fmod(2).sin(), x, kept=["aten.fmod.Scalar"])
    assert "lacks remainders of f64" in str(report)


def test_a_new_batch_or_length_compiles_nothing():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.positions, self.linear = nn.Parameter(torch.randn(32, 8)), nn.Linear(8, 8)

        def forward(self, x):
            batch, length, _ = x.shape
            y = self.linear(x + self.positions[:length])[:, 1:] / length**0.5
            places = torch.arange(batch * (length - 1), device=x.device)
            return y.reshape(batch * (length - 1), 8) * places[:, None], y[:, length // 2 :].sum(1)

    pair = Pair(Model(), dynamic=True)
    for mode in (torch.no_grad, torch.enable_grad):
        with mode():
            first, *others = (pair.check(torch.randn(*shape, 8)) for shape in [(3, 7), (2, 20), (11, 5)])
        assert all(each == first for each in others)


def test_a_size_that_is_no_extent_of_an_input():
    def sized(x, n):
        half = x.shape[0] // 2
        parts = x[n - 5 :], x[: half - 1], x[half % 3], x[:, : int(x.shape[1] * 0.7)], F.pad(x, (n - 5, 1))
        return [part * 2 for part in parts], torch.arange(n * n, device=x.device), x.new_ones(max(n, half)) * (n // 2)

    pair = Pair(sized, dynamic=True)
    for rows, columns, n in [(9, 7, 3), (12, 10, 4), (14, 11, 8), (11, 6, 7)]:
        for report in pair.check(torch.randn(rows, columns), n):
            assert report.explain()[0]


def test_explain_names_pytorchs_ops():
    (report,) = check(lambda x, w: (x @ w).relu(), torch.randn(10, 20), torch.randn(20, 30))
    assert {"aten.mm 'mm'", "aten.relu 'relu'"} <= {node for kernel in report.explain()[0] for node in kernel.nodes}


def test_strides_are_eagers():
    pair = Pair(lambda x, y: (x * 2, x + y, (x @ y[0].mT).mT))
    x = torch.randn(4, 5, 6)
    pair.check(x.permute(2, 0, 1).contiguous().permute(1, 2, 0), torch.randn(4, 11, 7)[:, 1::2, 1:])
    pair.check(x[:1].expand(4, 5, 6), x)


def test_results_alias_as_in_eager_mode():
    def views(x):
        y = x.sin()
        return y, y[1:].t(), x[0], x.clone()

    x = torch.randn(3, 4)
    y, part, row, twin = compiled(views)(x)
    y.fill_(7)
    row.fill_(9)
    assert (part == 7).all() and (x[0] == 9).all() and not (twin == 9).any()


def test_views_that_pytorch_runs_see_the_traced_strides():
    def windows(x, w):
        y = F.conv2d(x, w).tanh()
        return y.as_strided((3, 4), (5, 2), 1) * 2, y.flatten().unfold(0, 4, 3).sum(1), y.sort().values * y

    check(windows, torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3, requires_grad=True), kept=None, tolerance=1e-4)


def test_inputs_are_updated_in_place():
    def update(x, y, cache):
        before = x * 1
        x.mul_(2).add_(y)
        y[1:] = x[:-1]
        cache[:, 2] += x
        return before, x, x + y

    check(update, torch.randn(5), torch.randn(10)[::2], torch.randn(5, 4))


def test_running_statistics_and_channels_last():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    pair = Pair(model.to(memory_format=torch.channels_last), tolerance=1e-4)
    for _ in range(2):
        pair.check(torch.randn(4, 3, 7, 7).to(memory_format=torch.channels_last).requires_grad_())


def test_empty_tensors_and_scalars():
    def edges(none, one):
        return none.sum(0) + one, torch.cat([none, one.expand(2, 3)]), none * 2, one.softmax(0), one.max()

    check(edges, torch.empty(0, 3, requires_grad=True), torch.tensor(2.0, requires_grad=True), kept=None)


def test_graph_breaks_and_shapes_that_depend_on_data():
    def branching(x):
        y = x.tanh()
        return y[y > 0] * 2 if y.sum() > -100 else y

    check(branching, torch.randn(20, requires_grad=True), kept=None)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        check(lambda x: (x[x.cos() > 0].sum() + x * x.argmax().item()).exp(), torch.randn(9), kept=None, fullgraph=True)


@pytest.mark.parametrize("wrong", [5, -1])
def test_an_index_out_of_range_raises_eagers_error(wrong):
    lookup, table = compiled(lambda table, i: F.embedding(i, table) * 2), torch.randn(5, 3, device="cpu")
    with pytest.raises(IndexError, match="out of range"):
        lookup(table, torch.tensor([1, wrong], device="cpu"))
    assert_same(lookup(table, torch.tensor([1, 4], device="cpu")), table[[1, 4]] * 2)


def test_a_seed_gives_eagers_dropout_and_the_graph_stays_whole():
    model = nn.Sequential(nn.Linear(9, 40), nn.Dropout(0.3), nn.Linear(40, 40), nn.Dropout(0.6), nn.Linear(40, 3))
    forward, backward = check(model, torch.randn(6, 9), kept=["tegula.dropout_mask"])
    assert (len(forward.explain()), len(backward.explain())) == (1, 1)


def test_random_numbers_are_drawn_in_eagers_order():
    check(
        lambda x: torch.bernoulli(x.sigmoid()) + torch.rand(9, device=x.device) + F.dropout(x),
        torch.randn(9),
        kept=None,
    )


def test_evaluation_sees_an_optimisers_step():
    model, x = nn.Linear(5, 9), torch.randn(4, 5)
    function, optimiser = compiled(model), torch.optim.AdamW(model.parameters(), 0.1, fused=True)
    for _ in range(2):
        with torch.no_grad():
            assert_same(function(x), model(x))
        model(x).sum().backward()
        optimiser.step()


def test_backward_may_run_twice_and_gradients_add_up():
    model = nn.Sequential(nn.Linear(5, 9), nn.GELU(), nn.Linear(9, 1))
    x, found = torch.randn(4, 5), []
    for function in (model, compiled(model)):
        model.zero_grad()
        function(x).sum().backward()
        loss = function(x * 2).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        found.append([each.grad for each in model.parameters()])
    assert_same(*found)


@pytest.mark.parametrize("hold", [torch.Tensor.detach, torch.Tensor.numpy, torch.Tensor.untyped_storage])
def test_a_gradients_memory_is_used_again_only_once_it_is_free(hold):
    function, x = compiled(lambda x, y: (x * y).sum()), torch.ones(20000, device="cpu", requires_grad=True)

    def gradient(number):
        x.grad = None
        function(x, torch.full_like(x, number)).backward()
        return x.grad

    storage = weakref.ref(gradient(1).untyped_storage())
    assert gradient(2).untyped_storage() is storage()
    held = hold(x.grad)
    assert (gradient(3) == 3).all()
    assert ((torch.empty(0, device="cpu").set_(held) if torch.is_storage(held) else held) == 2).all()


def test_a_gradient_that_is_negated_lazily():
    x, gradient = torch.ones(1, requires_grad=True), torch.tensor([1j]).conj().imag
    assert gradient.is_neg() and torch.autograd.grad(compiled(lambda x: x * 2)(x), x, gradient)[0] == -2


def test_checkpoints_recompute_with_the_same_dropout():
    def block(x):
        return F.dropout(x.sin(), 0.5).exp()

    check(lambda x: checkpoint(block, x, use_reentrant=False) * 2, torch.randn(30, requires_grad=True), kept=None)


@pytest.mark.parametrize("trains", [False, True])
def test_the_first_calls_inputs_are_not_kept(trains):
    compiled = torch.compile(lambda x: (x * 2).sin().sum(), backend="tegula")
    x = torch.randn(200, 16, requires_grad=trains) + 1
    storage, result = weakref.ref(x.untyped_storage()), compiled(x)
    del x, result
    gc.collect()
    assert storage() is None


def test_a_product_of_bytes_is_exact():
    rows, weights = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(40, 1024), (24, 1024)])
    check(lambda x, w: torch._int_mm(x, w.t()), rows, weights)


def test_a_graph_that_is_called_directly_follows_a_change_of_mode():
    layer, x = nn.Linear(8, 8), torch.randn(3, 8)
    compiled = torch.compile(layer, backend="tegula")
    for records, casts in (False, False), (True, False), (False, True), (False, False):
        with torch.set_grad_enabled(records), torch.autocast("cpu", enabled=casts):
            ours, theirs = compiled(x), layer(x)
        assert ours.requires_grad == records
        torch.testing.assert_close(ours, theirs, rtol=2e-2 if casts else 1e-5, atol=2e-2 if casts else 1e-5)


def test_autocast():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.linear, self.norm = nn.Conv2d(4, 8, 3), nn.Linear(8, 16), nn.LayerNorm(16)

        def forward(self, x):
            with torch.autocast(x.device.type, torch.bfloat16):
                y = self.norm(self.linear(self.convolution(x).tanh().flatten(2).mT))[:, None]
                return F.scaled_dot_product_attention(y, y, y)

    pair = Pair(Model(), tolerance=5e-2)
    pair.check(torch.randn(2, 4, 6, 6))
    with torch.inference_mode():
        pair.check(torch.randn(2, 4, 6, 6))


def test_the_number_of_threads_is_pytorchs():
    function, before, seen = compiled(lambda x: x + 1), torch.get_num_threads(), []
    try:
        for threads in (1, 2, 1):
            torch.set_num_threads(threads)
            with tegula.torch.reports() as reports:
                function(torch.ones(3))
            seen += reports
    finally:
        torch.set_num_threads(before)
    assert seen[0] is seen[2] is not seen[1]


def test_a_mode_for_inductor_is_only_a_warning():
    x = torch.randn(5)
    with pytest.warns(UserWarning, match="no effect"):
        assert torch.equal(torch.compile(lambda x: x + x, backend="tegula", mode="reduce-overhead")(x), x + x)


def test_the_model_options_reach_the_compiler():
    model, x = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.Tanh()).cpu(), torch.randn(1, 64, 32, 32, device="cpu")

    @torch.no_grad()
    def kernels(**options):
        (report,) = check(model, x, tolerance=1e-4, options={"freeze": True, **options})
        return report.explain()[0]

    def uses_winograd(kernels):
        return any("winograd" in f"{each.name} {each.schedule}".lower() for each in kernels)

    usual = kernels()
    assert uses_winograd(usual) and not uses_winograd(kernels(winograd=False))
    assert len(kernels(fuse=False)) > len(usual)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_autotune": True}, "no option 'max_autotune'; its options are freeze, fuse, winograd, tune"),
        ({"freeze": "no"}, "'freeze' must be True or False, got 'no'"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(lambda x: x + x, options=options)(torch.randn(5))
