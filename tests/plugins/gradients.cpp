// The custom operators of tests/python/test_torch_operators.py, each with its backward.

#include <tegula/tegula.hpp>

namespace tg = tegula;

namespace {

using Tiles = std::vector<tg::Tile>;
using Infos = std::vector<tg::TensorInfo>;

tg::Tile wave(const Tiles& x, const tg::Attributes& attributes) {
  return tg::sin(x[0] * std::get<float>(attributes.at("frequency")));
}

tg::Tile wave_backward(const Tiles& gradient_and_x, const tg::Attributes& attributes) {
  const float frequency = std::get<float>(attributes.at("frequency"));
  return gradient_and_x[0] * frequency * tg::cos(gradient_and_x[1] * frequency);
}

const tg::Kernel differences("differences", [](tg::In x, tg::Out y) {
  for (auto [i] : tg::tiles(y, {16})) tg::store(y, {i}, tg::load(x, {i + 1}, {16}) - tg::load(x, {i}, {16}));
});

const tg::Kernel differences_backward("differences_backward", [](tg::In gradient, tg::In /*x*/, tg::Out y) {
  for (auto [i] : tg::tiles(y, {16}))
    tg::store(y, {i}, tg::load(gradient, {i - 1}, {16}) - tg::load(gradient, {i}, {16}));
});

Infos one_shorter(const Infos& x, const tg::Attributes& /*attributes*/) {
  return {{.dtype = x[0].dtype, .shape = {x[0].shape[0] - 1}}};
}

}  // namespace

TEGULA_PLUGIN(ops) {
  const tg::Attributes frequency = {{"frequency", 1.0}};
  ops.push_back({.kind = "test.Wave", .attributes = frequency, .on_tiles = wave});
  ops.push_back({.kind = "test.WaveBackward", .inputs = 2, .attributes = frequency, .on_tiles = wave_backward});
  ops.push_back({.kind = "test.Diff", .shapes = one_shorter, .kernel = [](const auto&) { return differences; }});
  ops.push_back({.kind = "test.DiffBackward",
                 .inputs = 2,
                 .shapes = [](const Infos& operands, const auto&) { return Infos{operands[1]}; },
                 .kernel = [](const auto&) { return differences_backward; }});
}
