#pragma once

// What a front end outside the library, such as PyTorch's, needs to build graph IR. Internal, like the IR itself: it
// may change in any release.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tegula/graph.hpp"

namespace tegula::detail {

// A tensor of one builder's graph.
struct GraphValue {
  std::size_t index = 0;
  DType dtype = f32;
};

// An Extent here is a formula of the graph's symbols.
struct GraphArgument
    : std::variant<std::monostate, std::int64_t, double, std::string, Extent, GraphValue, std::vector<GraphArgument>> {
  using variant::variant;
};

// An `unsupported` error names only what Tegula lacks. The builder can still be used after any error.
class TEGULA_API GraphBuilder {
 public:
  using Values = std::vector<GraphValue>;

  GraphBuilder();
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  // Names the ops that follow, for messages and for `explain`.
  void set_origin(const std::string& origin);
  // Whether a GPU's tensor cores may round the f32 factors of the matmuls and convolutions that follow to TF32.
  void allow_tf32(bool allows);
  // Calls a function of the tensor library. src/api/graph_functions.cpp lists them.
  GraphArgument call(std::string_view function, const std::vector<GraphArgument>& arguments);
  // The elements must last until the graph has been compiled.
  GraphValue constant(Buffer elements);
  // So must the operator. `attributes` has all of its own.
  Values custom(const CustomOp& op, const Attributes& attributes, const Values& inputs);
  // `forward` builds a result from inputs, and `gradient` is that result's. Gives the gradient of each input.
  Values gradients(const Values& inputs, GraphValue gradient, const std::function<GraphValue(const Values&)>& forward);

  // Leaves out the inputs that no output needs, and leaves the builder empty.
  CompiledPartition compile(const Device& device, const CompileOptions& options);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A partition that runs with these values of its graph's symbols, in the order in which they were made. A symbol that
// is no input's extent gets its value in no other way.
TEGULA_API CompiledPartition with_symbols(const CompiledPartition& partition, Shape symbols);

}  // namespace tegula::detail
