// The README's kernel, as a user would write it: fixed tiles, and weights that are not packed.
//
//   bench_linear FOLDER THREADS

#include <tegula/tegula.hpp>

#include "job.hpp"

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
  const std::vector<std::string> words(argv, argv + argc);
  const bench::Json job = bench::read_job(words.at(1));
  const auto input = [&](const char* name) {
    const bench::Json& tensor = job.at("calls").at(0).at("inputs").at(name);
    const std::vector<float> values = bench::values_of(tensor);
    return tg::Buffer(values, bench::shape_of(tensor));
  };
  const tg::Buffer x = input("x"), w = input("w"), bias = input("bias");
  const tg::Buffer y({x.shape()[0], w.shape()[1]}, tg::f32);
  tg::Queue queue(tg::Device("cpu", {.threads = std::stoi(words.at(2))}));
  bench::measure(
      job, job.at("tolerance"), [&] { queue.submit(linear, x, w, bias, y); }, [&] { queue.wait(); },
      [&] { return y.to_vector<float>(); });
}
