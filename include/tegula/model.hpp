#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tegula/buffer.hpp"
#include "tegula/queue.hpp"

namespace tegula {

struct ModelOptions {
  std::string device = {};  // as for Device
  int threads = 0;
};

// A fixed extent has a value; one that depends on the inputs has the value -1 and a name or a formula.
struct Extent {
  std::int64_t value = -1;
  std::string name;
};

struct TensorInfo {
  std::string name;
  DType dtype = f32;
  std::vector<Extent> shape;
};

// One launch of a model's plan. The texts are for people, and their wording may change.
struct KernelInfo {
  std::string name;
  std::vector<std::string> nodes;     // the file's nodes that it computes
  std::string schedule;               // the template and its tile sizes
  std::vector<std::string> declined;  // why a neighbour did not join it
};

using Tensors = std::map<std::string, Buffer>;

// An ONNX model compiled into kernels. Copies share the weights and the code.
class TEGULA_API Model {
 public:
  explicit Model(const std::string& path, const ModelOptions& options = {});
  explicit Model(std::span<const std::byte> bytes, const ModelOptions& options = {});

  // In the file's order.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const Device& device() const;

  // Blocks, and runs on the calling thread unless the device has memory of its own. Safe from many threads at once.
  Tensors run(const Tensors& inputs) const;
  // Writes the caller's buffers, without waiting.
  Event run(Queue& queue, const Tensors& inputs, const Tensors& outputs) const;
  // New buffers for that call, of the shapes that these inputs give.
  Tensors make_outputs(const Tensors& inputs) const;

  // The kernels that inputs of these shapes would run. An input left out needs a fixed shape or takes typical extents.
  std::vector<KernelInfo> explain(const std::map<std::string, Shape>& shapes = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tegula
