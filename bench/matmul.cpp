// The matmul template, as a model of one MatMul whose weights are constant and so are packed at load.

#include <tegula/tegula.hpp>

#include "problem.hpp"

namespace tg = tegula;

int main(int argc, char** argv) {
  const auto problem = bench::Problem::parse(argc, argv);
  const tg::Model model(problem.folder / "matmul.onnx", {.device = "cpu", .threads = problem.threads});
  const std::vector<float> a = problem.read("a");
  const tg::Tensors inputs = {{"a", tg::Buffer(a, {problem.m, problem.k})}};
  const tg::Tensors outputs = {{"c", tg::Buffer({problem.m, problem.n}, tg::f32)}};
  tg::Queue queue(model.device());
  problem.measure([&] { model.run(queue, inputs, outputs); }, [&] { queue.wait(); },
                  [&] { return outputs.at("c").to_vector<float>(); });
}
