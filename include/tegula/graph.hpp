#pragma once

// For a framework that keeps part of its graph: describe it all, and compile the partitions that Tegula can run.

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tegula/custom.hpp"
#include "tegula/interop.hpp"
#include "tegula/queue.hpp"
#include "tegula/tensor.hpp"

namespace tegula {

namespace api {
struct Compiled;
struct Part;
}  // namespace api

// An op, as a node of an ONNX file would state it. Tensors go by name; an empty name is one that is left out.
struct Operation {
  std::string kind;  // "Conv", a CustomOp's kind, or anything else, which is unsupported
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  Attributes attributes = {};
  std::string name = {};  // for messages; else its first output's
};

struct CompileOptions {
  bool fuse = true;      // whether neighbouring ops may share a kernel
  bool winograd = true;  // whether 3x3 convolutions may trade a little accuracy for speed
  bool tune = false;     // whether to time each kernel's best few schedules, and keep the fastest
  // Whether to copy the constants that would be read in place, so that yours may change or go once it has compiled.
  // All the partitions that are compiled so hold equal constants once, packed or not.
  bool copy_constants = false;
};

// One launch of a plan. The texts are for people, and their wording may change.
struct KernelInfo {
  struct Trial {
    std::string schedule;
    double predicted_ms = 0;
    double measured_ms = 0;
  };

  std::string name;
  std::vector<std::string> nodes;     // the ops that it computes
  std::string schedule;               // the template and its tile sizes
  std::vector<std::string> declined;  // why a neighbour did not join it
  double predicted_ms = 0;            // by the cost model; 0 on a GPU, which has none
  std::vector<Trial> trials = {};     // the schedules that tuning timed
};

// A fixed extent, or a range that each run chooses from with an argument.
struct ExtentRange {
  ExtentRange(std::int64_t fixed) : least(fixed), greatest(fixed) {}
  ExtentRange(std::int64_t from, std::int64_t to) : least(from), greatest(to), is_argument(true) {}

  std::int64_t least, greatest;
  bool is_argument = false;
};

// Kernels and packed weights. Copies share them, and every call is safe from many threads at once.
class TEGULA_API CompiledPartition {
 public:
  // No layout is `any`. The shapes are logical: a buffer in an opaque layout has the shape that `output_shapes` gives.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const Device& device() const;

  // The shapes of the outputs' buffers, given those of all the inputs'.
  std::map<std::string, Shape> output_shapes(const std::map<std::string, Shape>& inputs) const;
  // New buffers of those shapes.
  Tensors make_outputs(const Tensors& inputs) const;

  // Writes the caller's buffers, without waiting.
  Event execute(Queue& queue, const Tensors& inputs, const Tensors& outputs) const;
  // Blocks, and runs on the calling thread unless the device has memory of its own.
  Tensors execute(const Tensors& inputs) const;
  // The same, with the inputs and the outputs in order.
  std::vector<Buffer> execute_in_order(std::span<const Buffer> inputs) const;
  // The same, into the caller's buffers. With a stream, launches there.
  void execute(std::span<const Buffer> inputs, const OutputSource& outputs,
               std::optional<CudaStream> stream = {}) const;

  // Compiles now all that inputs within these ranges need. An extent that has a name needs only one of its inputs here.
  void prepare(const std::map<std::string, std::vector<ExtentRange>>& shapes) const;

  // The kernels that inputs of these shapes would run. An input left out needs a fixed shape or takes typical extents.
  std::vector<KernelInfo> explain(const std::map<std::string, Shape>& shapes = {}) const;

 private:
  friend struct detail::Internals;
  explicit CompiledPartition(std::shared_ptr<api::Compiled> state, Shape symbols = {})
      : state_(std::move(state)), symbols_(std::move(symbols)) {}

  std::shared_ptr<api::Compiled> state_;
  Shape symbols_;  // the values of all the graph's symbols, if its front end gives them; else the inputs' shapes do
};

// Ops that run together: all by Tegula, or all by the caller.
class TEGULA_API Partition {
 public:
  bool supported() const { return reasons().empty(); }
  // Each after those that it reads.
  const std::vector<Operation>& ops() const;
  // If it is not supported: for each op, what Tegula lacks.
  const std::vector<std::string>& reasons() const;
  // What it reads from outside, but for constants; and what it makes for outside.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  // `tensors` restate any of the inputs and outputs, to fix an extent or to set a layout. An input whose layout is
  // `any` must be among them, as the compiled partition that makes it lists it.
  CompiledPartition compile(const std::vector<TensorInfo>& tensors = {}, const CompileOptions& options = {}) const;

 private:
  friend struct detail::Internals;
  explicit Partition(std::shared_ptr<const api::Part> state) : state_(std::move(state)) {}

  std::shared_ptr<const api::Part> state_;
};

enum class PartitionPolicy : std::uint8_t {
  fuse,       // as few partitions as possible
  single_op,  // one for each op
};

// Ops and tensors may be added in any order.
class TEGULA_API Graph {
 public:
  // Operators mean what they do in this opset of ONNX. A custom one replaces a built-in one of its kind.
  explicit Graph(int opset, std::vector<CustomOp> custom_ops = {});

  // Needed for the graph's inputs, and for what an unsupported op makes. Tegula infers the rest, and checks it against
  // what is declared.
  void add_tensor(TensorInfo tensor);
  // The elements must not change while the graph, or anything made from it, is in use; but see `copy_constants`.
  void add_constant(std::string name, Buffer elements);
  void add_op(Operation op);
  // Makes a tensor an output although an op reads it. One that no op reads is an output anyway.
  void mark_output(std::string name);

  // Every op is in one of them, and each comes after those that it reads.
  std::vector<Partition> get_partitions(const Device& device = Device(),
                                        PartitionPolicy policy = PartitionPolicy::fuse) const;

 private:
  void check_new(const std::string& name) const;

  int opset_;
  std::vector<CustomOp> custom_ops_;
  std::map<std::string, TensorInfo> tensors_;
  Tensors constants_;
  std::vector<Operation> ops_;
  std::vector<std::string> marked_;
};

}  // namespace tegula
