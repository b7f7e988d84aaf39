// One matrix product, made faster by what the profiler shows, and then by tg::tune.
// docs/tutorials/lessons.md walks through it.
//
//   tegula profile -o trace.json -- 15_tuning && tegula report trace.json --html report.html

#include <cstdint>
#include <cstdio>
#include <string>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;
using std::int64_t;

// `stages` says how many steps of k have their operands in core memory at once.
tg::Kernel product(const std::string& name, int64_t side, int stages) {
  return {name, [=](tg::In a, tg::In b, tg::Out c) {
            for (auto [i, j] : tg::tiles(c, {side, side})) {
              tg::Tile acc = tg::zeros({side, side}, tg::f32);
              for (auto k : tg::range(0, a.extent(1), 32).stages(stages)) {
                const tg::Tile left = tg::load(a, {i, k}, {side, 32});
                const tg::Tile right = tg::load(b, {k, j}, {32, side});
                acc = tg::mma(left, right, acc);
              }
              tg::store(c, {i, j}, acc);
            }
          }};
}

int main(int argc, char** /*argv*/) {
  constexpr int64_t rows = 320, depth = 256, columns = 256;
  std::vector<float> left(rows * depth), right(depth * columns), expected(rows * columns);
  for (std::size_t at = 0; at < left.size(); ++at) left[at] = static_cast<float>(at % 7);
  for (std::size_t at = 0; at < right.size(); ++at) right[at] = static_cast<float>(at % 5);
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t j = 0; j < columns; ++j) expected[i * columns + j] += left[i * depth + k] * right[k * columns + j];
  const tg::Buffer a(left, {rows, depth}), b(right, {depth, columns}), c({rows, columns}, tg::f32);

  tg::Queue queue("sim:rcar-v3h");
  bool passed = true;
  double before = 1e300;
  const auto run = [&](const tg::Kernel& kernel) {
    const double time = queue.submit(kernel, a, b, c).elapsed_ms();
    std::printf("%-12s %7.1f modelled us\n", kernel.name().c_str(), time * 1000);
    passed = passed && c.to_vector<float>() == expected && time <= before;
    before = time;
  };
  run(product("first try", 16, 1));
  run(product("larger", 64, 1));
  run(product("overlapped", 64, 2));

  // With an argument, it also lets the tuner try every pair. Each is checked against the first.
  if (argc > 1) {
    std::vector<tg::Kernel> candidates;
    for (const int64_t side : {16, 32, 64, 128})
      for (const int stages : {1, 2})
        candidates.push_back(product(std::to_string(side) + " by " + std::to_string(stages), side, stages));
    run(candidates[tg::tune(queue.device(), candidates, a, b, c).winner]);
  }
  return passed ? 0 : 1;
}
