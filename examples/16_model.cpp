// Running an ONNX model. Run it in this folder, where dense.onnx holds
//
//   dense (float[batch, 2] x) => (float[batch, 3] y)
//   <float[2, 3] w = {1, 2, 3, 4, 5, 6}, float[3] bias = {-6, 0, 1}> {
//     product = MatMul(x, w)
//     shifted = Add(product, bias)
//     y = Relu(shifted)
//   }

#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

int main() try {
  const tg::Model model("dense.onnx", {.threads = 2});  // load it once; run() is safe from many threads
  for (const tg::KernelInfo& kernel : model.explain({{"x", {2, 2}}}))
    std::cout << kernel.name << " computes " << kernel.nodes.size() << " nodes: " << kernel.schedule << '\n';

  const tg::Tensors outputs = model.run({{"x", tg::Buffer(std::vector<float>{1, 1, 0, 2}, {2, 2})}});
  const std::vector<float> y = outputs.at("y").to_vector<float>();
  for (const float value : y) std::cout << value << ' ';
  std::cout << '\n';
  return y == std::vector<float>{0, 7, 10, 2, 10, 13} ? 0 : 1;
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
