// The kernels of tests/python/test_package_plugins.py. It has no operators.

#include <tegula/tegula.hpp>

namespace tg = tegula;

namespace {

const tg::Kernel linear("linear", [](tg::In x, tg::In w, tg::Out y) {
  for (auto [i, j] : tg::tiles(y, {16, 16})) {
    tg::Tile sum = tg::zeros({16, 16}, tg::f32);
    for (auto k : tg::range(0, x.extent(1), 16))
      sum = tg::mma(tg::load(x, {i, k}, {16, 16}), tg::load(w, {k, j}, {16, 16}), sum);
    tg::store(y, {i, j}, sum);
  }
});

const tg::Kernel axpy("axpy", [](tg::Scalar a, tg::In x, tg::InOut y) {
  for (auto [i] : tg::tiles(y, {64})) tg::store(y, {i}, a * tg::load(x, {i}, {64}) + tg::load(y, {i}, {64}));
});

const tg::Kernel total("total", [](tg::Out y, tg::Args terms) {
  for (auto [i] : tg::tiles(y, {64})) {
    tg::Tile sum = tg::zeros({64}, y.dtype());
    for (const tg::View& term : terms) sum += tg::load(term, {i}, {64});
    tg::store(y, {i}, sum);
  }
});

const tg::Kernel checked("checked", [](tg::In x) { tg::check(x(0) > 0, "the first element is positive"); });

}  // namespace

TEGULA_KERNELS(kernels) { kernels = {linear, axpy, total, checked}; }
