// The Graph API. A framework describes its whole graph, and runs for itself the one op that Tegula lacks.

#include <algorithm>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

namespace {

// The framework's own op.
tg::Buffer sort_rows(const tg::Buffer& rows) {
  std::vector<float> values = rows.to_vector<float>();  // waits for the partition that writes them
  const std::int64_t length = rows.shape()[1];
  for (auto row = values.begin(); row != values.end(); row += length) std::sort(row, row + length);
  return {values, rows.shape()};
}

}  // namespace

int main() try {
  tg::Graph graph(21);  // operators mean what they do in this opset of ONNX
  graph.add_tensor({"x", tg::f32, {"batch", 2}});
  graph.add_constant("w", tg::Buffer(std::vector<float>{3, -1, 1, 1, 0, 1}, {2, 3}));
  graph.add_op({"MatMul", {"x", "w"}, {"product"}});
  graph.add_op({"Relu", {"product"}, {"scores"}});
  graph.add_op({"framework.Sort", {"scores"}, {"sorted"}});
  graph.add_tensor({"sorted", tg::f32, {"batch", 3}});  // Tegula cannot infer what an unknown op makes
  graph.add_constant("axis", tg::Buffer(std::vector<std::int64_t>{1}, {}));
  graph.add_op({"CumSum", {"sorted", "axis"}, {"y"}, {{"reverse", 1}}});

  tg::Queue queue;
  tg::Tensors tensors = {{"x", tg::Buffer(std::vector<float>{1, 2, -1, 4}, {2, 2})}};
  for (const tg::Partition& partition : graph.get_partitions(queue.device())) {
    if (!partition.supported()) {
      std::cout << "the framework runs " << partition.ops()[0].name << ": Tegula lacks " << partition.reasons()[0]
                << '\n';
      tensors.emplace("sorted", sort_rows(tensors.at("scores")));
      continue;
    }
    std::cout << "Tegula runs " << partition.ops().size() << " op(s)\n";
    const tg::CompiledPartition compiled = partition.compile();  // a real framework keeps this, for any batch
    tg::Tensors inputs;
    for (const tg::TensorInfo& input : compiled.inputs()) inputs.emplace(input.name, tensors.at(input.name));
    tg::Tensors outputs = compiled.make_outputs(inputs);
    compiled.execute(queue, inputs, outputs);
    tensors.merge(outputs);
  }

  // The scores are {5, 0, 3} and {1, 1, 3}.
  const std::vector<float> y = tensors.at("y").to_vector<float>();
  for (const float value : y) std::cout << value << ' ';
  std::cout << '\n';
  return y == std::vector<float>{8, 8, 5, 5, 4, 3} ? 0 : 1;
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
