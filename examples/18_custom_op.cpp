// A custom operator. Written on tiles, it joins its neighbours: a convolution, a power and a ReLU are one kernel.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

int main() try {
  // The same object serves ONNX files, through ModelOptions::custom_ops or a plugin.
  const tg::CustomOp power{.kind = "example.Power",
                           .attributes = {{"c", 1.0}},
                           .on_tiles = [](const std::vector<tg::Tile>& x, const tg::Attributes& attributes) {
                             return tg::exp(std::get<float>(attributes.at("c")) * tg::log(x[0]));
                           }};

  constexpr int channels = 3, filters = 8, side = 10, result_side = side - 2;
  std::vector<float> image(channels * side * side), weights(filters * channels * 3 * 3);
  for (std::size_t i = 0; i < image.size(); ++i) image[i] = static_cast<float>(i % 7 + 1) / 8;
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = static_cast<float>(i % 5 + 1) / 16;

  tg::Graph graph(21, {power});
  graph.add_tensor({"image", tg::f32, {1, channels, side, side}});
  graph.add_constant("weights", tg::Buffer(weights, {filters, channels, 3, 3}));
  graph.add_op({"Conv", {"image", "weights"}, {"features"}});
  graph.add_op({"example.Power", {"features"}, {"raised"}, {{"c", 1.5}}});
  graph.add_op({"Relu", {"raised"}, {"y"}});
  const tg::CompiledPartition block = graph.get_partitions().at(0).compile();

  // A copy comes first, which puts the image's channels last.
  bool is_fused = false;
  for (const tg::KernelInfo& kernel : block.explain()) {
    std::cout << kernel.name << " computes";
    for (const std::string& node : kernel.nodes) std::cout << ' ' << node;
    std::cout << '\n';
    is_fused |= kernel.nodes.size() == 3;
  }

  const auto y = block.execute({{"image", tg::Buffer(image, {1, channels, side, side})}}).at("y").to_vector<float>();
  double worst = 0;
  for (int at = 0; at < std::ssize(y); ++at) {
    const int filter = at / result_side / result_side, row = at / result_side % result_side, column = at % result_side;
    double sum = 0;
    for (int tap = 0; tap < channels * 9; ++tap)
      sum +=
          weights[filter * channels * 9 + tap] * image[(tap / 9 * side + row + tap / 3 % 3) * side + column + tap % 3];
    worst = std::max(worst, std::abs(y[at] / std::pow(sum, 1.5) - 1));
  }
  std::cout << "greatest relative error " << worst << '\n';
  return is_fused && worst < 1e-4 ? 0 : 1;
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
