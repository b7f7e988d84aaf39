// The first example's kernel, as a user would write it: fixed tiles, and weights that are not packed.

#include <tegula/tegula.hpp>

#include "problem.hpp"

namespace tg = tegula;

const tg::Kernel linear("linear", [](tg::In x, tg::In w, tg::In bias, tg::Out y) {
  for (auto [i, j] : tg::tiles(y, {64, 64})) {
    tg::Tile acc = tg::zeros({64, 64}, tg::f32);
    for (auto k : tg::range(0, x.extent(1), 32))
      acc = tg::mma(tg::load(x, {i, k}, {64, 32}), tg::load(w, {k, j}, {32, 64}), acc);
    tg::store(y, {i, j}, tg::gelu(acc + tg::load(bias, {j}, {64})));
  }
});

int main(int argc, char** argv) {
  const auto problem = bench::Problem::parse(argc, argv);
  const auto copy_of = [](const std::vector<float>& values, const tg::Shape& shape) {
    return tg::Buffer(values, shape);
  };
  const tg::Buffer x = copy_of(problem.read("a"), {problem.m, problem.k});
  const tg::Buffer w = copy_of(problem.read("b"), {problem.k, problem.n});
  const tg::Buffer bias = copy_of(problem.read("bias"), {problem.n});
  const tg::Buffer y({problem.m, problem.n}, tg::f32);
  tg::Queue queue(tg::Device("cpu", {.threads = problem.threads}));
  problem.measure([&] { queue.submit(linear, x, w, bias, y); }, [&] { queue.wait(); },
                  [&] { return y.to_vector<float>(); });
}
