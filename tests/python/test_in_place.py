"""A cache is updated in place where the caller says so, or cannot tell. Else what the caller holds never changes."""

import numpy as np
import pytest
from harness import difference, onnx_runtime, parse, reference, require_device
from library import ERROR_ARGUMENT, Library, run_c

import tegula

RANDOM = np.random.default_rng(0)
DEVICES = ["interp", "cpu", "sim:cube", "opencl", "cuda"]


def noise(*shape):
    return np.float32(RANDOM.uniform(-1, 1, shape))


def load(file, device="cpu"):
    require_device(device)
    return tegula.load(file.SerializeToString(), device)


def updating(body, rows="9"):
    signature = f"(float[2, 3, {rows}, 8] past, float[2, 3, 2, 8] new, int64[2] at) => (present, y)"
    return parse(f"g {signature} {{ {body} }}", 24, zero=np.int64([0]), one=np.int64([1]), two=np.int64([2]))


def update_feeds():
    return {"past": noise(2, 3, 9, 8), "new": noise(2, 3, 2, 8), "at": np.int64([1, 0])}


UPDATES = {
    "TensorScatter": "present = TensorScatter(past, new, at) y = ReduceSum(present, two)",
    "ScatterND": """i = Unsqueeze(at, one) u = ReduceSum(new, two) s = Shape(past) e = Expand(u, s)
        present = ScatterND<reduction="add">(past, i, e) y = Neg(present)""",
    "the old value is read first": "y = ReduceSum(past, two) n = Add(new, y) present = TensorScatter(past, n, at)",
    "the old value is read afterwards": "present = TensorScatter(past, new, at) y = Sub(present, past)",
    "two updates": "a = TensorScatter(past, new, at) b = Add(at, two) present = TensorScatter(a, new, b) y = Neg(a)",
    "an activation": "a = Neg(past) present = TensorScatter(a, new, at) y = Mul(a, present)",
    "a shift": """e = Shape<start=2, end=3>(past) k = Slice(past, two, e, two) present = Concat<axis=2>(k, new)
        y = Neg(new)""",
    "a slice": """e = Shape<start=2, end=3>(past) k = Slice(past, two, e, two) present = Concat<axis=2>(new, k)
        y = ReduceSum(past, two)""",
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", UPDATES)
def test_an_output_may_be_the_input_that_it_updates(device, name):
    file, feeds = updating(UPDATES[name], "n"), update_feeds()
    model, before = load(file, device), feeds["past"].copy()
    expected = reference(file, feeds)
    apart = model.run(feeds)
    assert np.array_equal(feeds["past"], before)
    together = model.run(feeds, {"present": feeds["past"]})
    assert together["present"] is feeds["past"]
    for results in (apart, together):
        for ours, theirs in zip(results.values(), expected, strict=True):
            assert difference(ours, theirs) is None


def test_a_bad_index_leaves_the_cache_as_it_was():
    feeds = update_feeds() | {"at": np.int64([0, 8])}
    before = feeds["past"].copy()
    with pytest.raises(tegula.Error, match="out of range"):
        load(updating(UPDATES["TensorScatter"])).run(feeds, {"present": feeds["past"]})
    assert np.array_equal(feeds["past"], before)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"z": noise(1)}, "the output 'z' is unknown"),
        ({"present": noise(2, 3)}, "must have the shape"),
        ({"present": np.broadcast_to(np.float32(0), (2, 3, 9, 8))}, "the output 'present'"),
    ],
)
def test_outputs_that_do_not_suit(outputs, message):
    with pytest.raises(tegula.Error, match=message):
        load(updating(UPDATES["TensorScatter"])).run(update_feeds(), outputs)


GROUPED = """g (float[b, m, 64] q, float[b, m, 32] k, float[b, m, 32] v, float[b, 2, {0}, 16] past_k,
    float[b, 2, {0}, 16] past_v, int32[b, total] mask) => (y, present_k, present_v) {{
    counts = ReduceSum<keepdims=0>(mask, one) last = Sub(counts, unit)
    shape = Shape<start=1>(mask) scalar = Squeeze(shape) length = Cast<to=6>(scalar)
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
        q, k, v, past_k, past_v, last, length) }}"""


def grouped(rows="past"):
    return parse(GROUPED.format(rows), one=np.int64([1]), unit=np.int32(1))


def step(keys, values, lengths, count=1):
    batch, mask = len(lengths), np.int32(np.arange(max(lengths)) < np.c_[lengths])
    fresh = {"q": noise(batch, count, 64), "k": noise(batch, count, 32), "v": noise(batch, count, 32)}
    return fresh | {"past_k": keys, "past_v": values, "mask": mask}


def address(array):
    return array.__array_interface__["data"][0]


def test_grouped_attention_appends_to_its_own_cache():
    file = grouped()
    model = load(file)
    cache = [np.zeros((2, 2, 0, 16), np.float32)] * 2
    moves = 0
    for length in range(5, 100):
        feeds = step(*cache, [length] * 2, 5 if length == 5 else 1)
        before = [array.copy() for array in cache]
        results = list(model.run(feeds).values())
        for ours, theirs in zip(results, onnx_runtime(file, feeds), strict=True):
            assert difference(ours, theirs) is None
        assert all(map(np.array_equal, cache, before))
        moves += address(results[1]) != address(cache[0])
        cache = results[1:]
    assert moves <= 4


def test_a_shorter_sequence_does_not_change_the_earlier_cache():
    file = grouped()
    model = load(file)
    empty = np.zeros((2, 2, 0, 16), np.float32)
    _, keys, values = model.run(step(empty, empty, [6, 6], 6)).values()
    before, feeds = keys.copy(), step(keys, values, [7, 3])
    assert difference(model.run(feeds)["y"], onnx_runtime(file, feeds)[0]) is None
    assert np.array_equal(keys, before)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", ["past", "12"])
def test_grouped_attention_touches_only_the_new_rows_of_a_shared_cache(device, rows):
    file, lengths = grouped(rows), [7, 3]
    feeds = step(noise(2, 2, 12, 16), noise(2, 2, 12, 16), lengths)
    expected = onnx_runtime(file, feeds)
    for name in ("past_k", "past_v"):
        for cache, length in zip(feeds[name], lengths, strict=True):
            cache[:, length - 1 :] = np.nan
    results = load(file, device).run(feeds, {"present_k": feeds["past_k"], "present_v": feeds["past_v"]})
    assert difference(results["y"], expected[0]) is None
    for name, whole in zip(("past_k", "past_v"), expected[1:], strict=True):
        for ours, theirs, length in zip(feeds[name], whole, lengths, strict=True):
            assert np.array_equal(ours[:, :length], theirs[:, :length])
            assert np.isnan(ours[:, length:]).all()


IN_C = """#define _DEFAULT_SOURCE
#include <stdio.h>
#include <sys/mman.h>
#include "m.h"

int main(void) {
  enum { bytes = 3 * 16384 * sizeof(float) };
  static float fresh[16384], y[3];
  const int64_t at = 1;
  float* cache = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void* workspace = mmap(NULL, m_WORKSPACE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  cache[5] = 2;
  fresh[7] = 3;
  /* Writing the first row would now be a crash. */
  mprotect(cache, bytes / 3, PROT_READ);
  printf("%d", m_run(cache, fresh, &at, cache, y, workspace, NULL));
  printf(" %g %g %g", y[0], y[1], cache[16384 + 7]);
  printf(" %d", m_run(cache, fresh, &at, cache + 1, y, workspace, NULL));
  return 0;
}"""


def test_a_library_writes_only_what_changes(tmp_path, monkeypatch):
    text = """g (float[1, 3, 16384] past, float[1, 1, 16384] new, int64[1] at) => (present, y) {
        present = TensorScatter(past, new, at) y = ReduceSum(present, two) }"""
    library = Library(tmp_path, parse(text, 24, two=np.int64([2])))
    library.check({"past": noise(1, 3, 16384), "new": noise(1, 1, 16384), "at": np.int64([2])}, oracle=reference)
    monkeypatch.chdir(library.folder)
    assert run_c(IN_C, "libm.a") == f"0 2 3 3 {ERROR_ARGUMENT}"


def test_a_library_with_grouped_attention(tmp_path):
    library = Library(tmp_path, grouped(), {"b": 1, "m": 1, "past": "1..20", "total": "2..21"})
    library.check(*(step(noise(1, 2, n, 16), noise(1, 2, n, 16), [n + 1]) for n in (1, 9, 20)))
