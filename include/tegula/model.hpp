#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tegula/graph.hpp"

namespace tegula {

struct ModelOptions {
  std::string device = {};  // as for Device
  int threads = 0;
  // As in CompileOptions.
  bool fuse = true;
  bool winograd = true;
  bool tune = false;
  std::vector<CustomOp> custom_ops = {};  // your own, or from load_plugin
  DType dtype = f32;                      // f16 or bf16 keeps f32 weights and activations in that type; sums stay f32
  bool expects_new_shapes = true;         // the first run also compiles kernels that serve any shape at once
};

// An ONNX model, compiled as one partition. Copies share the weights and the code.
class TEGULA_API Model {
 public:
  explicit Model(const std::string& path, const ModelOptions& options = {});
  explicit Model(std::span<const std::byte> bytes, const ModelOptions& options = {});

  // In the file's order. If shapes depend on data, the outputs are as the file declares them.
  const std::vector<TensorInfo>& inputs() const { return whole_.inputs(); }
  const std::vector<TensorInfo>& outputs() const { return whole_.outputs(); }
  const Device& device() const { return whole_.device(); }

  // Blocks, and runs on the calling thread unless the device has memory of its own. Safe from many threads at once.
  Tensors run(const Tensors& inputs) const { return whole_.execute(inputs); }
  // The same, with the inputs and the outputs in order, which saves looking up dozens of names in a decoder's step.
  std::vector<Buffer> run_in_order(std::span<const Buffer> inputs) const { return whole_.execute_in_order(inputs); }
  // The same, into the caller's buffers. With a stream, launches there.
  void run(std::span<const Buffer> inputs, const OutputSource& outputs, std::optional<CudaStream> stream = {}) const {
    whole_.execute(inputs, outputs, std::move(stream));
  }
  // Writes the caller's buffers, without waiting.
  Event run(Queue& queue, const Tensors& inputs, const Tensors& outputs) const {
    return whole_.execute(queue, inputs, outputs);
  }
  // New buffers for that call, of the shapes that these inputs give. If shapes depend on data, it runs the model.
  Tensors make_outputs(const Tensors& inputs) const { return whole_.make_outputs(inputs); }

  // Compiles now all that inputs within these ranges need. An extent that has a name needs only one of its inputs here.
  void prepare(const std::map<std::string, std::vector<ExtentRange>>& shapes) const { whole_.prepare(shapes); }

  // The kernels that inputs of these shapes would run. An input left out needs a fixed shape or takes typical extents.
  std::vector<KernelInfo> explain(const std::map<std::string, Shape>& shapes = {}) const {
    return whole_.explain(shapes);
  }

 private:
  friend struct detail::Internals;
  CompiledPartition whole_;
};

}  // namespace tegula
