// The matmul template, as a model of one MatMul whose weights are constant and so are packed at load.
//
// The first argument says how to call it. A `blocking` call allocates its output, and a `queued` one is handed to
// another thread; oneDNN's does neither.

#include <string_view>
#include <tegula/tegula.hpp>

#include "problem.hpp"

namespace tg = tegula;

int main(int argc, char** argv) {
  const auto problem = bench::Problem::parse(argc - 1, argv + 1);
  const tg::Model model(problem.folder / "matmul.onnx", {.device = "cpu", .threads = problem.threads});
  const std::vector<float> a = problem.read("a");
  const tg::Tensors inputs = {{"a", tg::Buffer(a, {problem.m, problem.k})}};
  if (std::string_view(argv[1]) == "blocking") {
    problem.measure([&] { model.run(inputs); }, [] {}, [&] { return model.run(inputs).at("c").to_vector<float>(); });
  } else {
    const tg::Tensors outputs = {{"c", tg::Buffer({problem.m, problem.n}, tg::f32)}};
    tg::Queue queue(model.device());
    problem.measure([&] { model.run(queue, inputs, outputs); }, [&] { queue.wait(); },
                    [&] { return outputs.at("c").to_vector<float>(); });
  }
}
