// The custom operators of tests/python/test_plugins.py.

#include <atomic>
#include <tegula/tegula.hpp>

namespace tg = tegula;

namespace {

using Tiles = std::vector<tg::Tile>;
using Infos = std::vector<tg::TensorInfo>;

tg::Tile power(const Tiles& x, const tg::Attributes& attributes) {
  return tg::exp(std::get<float>(attributes.at("exponent")) * tg::log(x[0]));
}

// The differences of elements that are `lag` apart, and their sums.
Infos lagged_shapes(const Infos& operands, const tg::Attributes& attributes) {
  if (operands[0].shape.size() != 1) throw tg::Error(tg::ErrorKind::unsupported, "Lagged of a rank other than 1");
  const tg::Extent length = operands[0].shape[0] - std::get<std::int64_t>(attributes.at("lag"));
  return Infos(2, {.dtype = operands[0].dtype, .shape = {length}});
}

tg::Kernel lagged_kernel(const tg::Attributes& attributes) {
  return {"lagged", [lag = std::get<std::int64_t>(attributes.at("lag"))](tg::In x, tg::Out differences, tg::Out sums) {
            for (auto [i] : tg::tiles(sums, {16})) {
              const tg::Tile early = tg::load(x, {i}, {16}), late = tg::load(x, {i + lag}, {16});
              tg::store(differences, {i}, late - early);
              tg::store(sums, {i}, late + early);
            }
          }};
}

// The identity on the interpreter, and wrong elsewhere.
tg::Tile broken(const Tiles& x, const tg::Attributes& /*attributes*/) {
  return tg::target().kind == tg::DeviceKind::interp ? x[0] : x[0] + 1;
}

// Likewise, but right in the fourth model that is loaded. --verify loads the model, the reference, and then the two in
// reverse order with every value stored, so this acts like a fault that storing the values hides.
tg::Kernel shy_kernel(const tg::Attributes& /*attributes*/) {
  static std::atomic<int> loads = 0;
  return {"shy", [is_watched = ++loads == 4](tg::In x, tg::Out y) {
            const bool is_right = is_watched || tg::target().kind == tg::DeviceKind::interp;
            for (auto [i] : tg::tiles(y, {16})) tg::store(y, {i}, tg::load(x, {i}, {16}) + (is_right ? 0 : 1));
          }};
}

}  // namespace

TEGULA_PLUGIN(ops) {
  ops.push_back({.kind = "test.Power", .attributes = {{"exponent", 1.0}}, .on_tiles = power});
  ops.push_back({.kind = "test.Lagged", .attributes = {{"lag", 1}}, .shapes = lagged_shapes, .kernel = lagged_kernel});
  ops.push_back({.kind = "test.Broken", .on_tiles = broken});
  ops.push_back({.kind = "test.Shy",
                 .shapes = [](const Infos& operands, const tg::Attributes&) { return operands; },
                 .kernel = shy_kernel});
}
