#pragma once

// Gets an anchor's operands into the form that its kernel reads best: packed, transformed, dense or aligned. Each form
// of a value is made once.

#include "plan/constant_pool.hpp"
#include "planner/draft.hpp"

namespace tegula::graph {

class AnchorOperands {
 public:
  AnchorOperands(Draft& draft, const Options& options, ConstantPool* pool)
      : draft_(draft), options_(options), pool_(pool) {}

  // It may choose Winograd's method, and notes that in `window`.
  Tensor anchor_operand(Value anchor, size_t index, kernels::Convolution& window);
  // A GPU's fast copies need contiguous rows, each on a 16-byte boundary. A large matmul reads its operands many times,
  // which pays for one copy with padded rows. Both gradients of a linear layer share theirs.
  Tensor with_aligned_rows(Value matmul, Value operand, const Tensor& from);
  // Lets go of the forms of a value that nothing else reads.
  void drop(Value value);

 private:
  // An operand, copied so that its rows are runs, or aligned ones. In both tensors the contiguous axis is the last.
  struct RowsCopy {
    struct Key {
      Tensor source;
      Dim condition;
      std::optional<size_t> region;

      bool operator==(const Key&) const = default;
    };
    Key key;
    Tensor rows;
  };

  // With its axes in this order in memory. One copy serves all the anchors that want it. `make_room` gives its memory.
  Tensor shared_copy(Value anchor, Value operand, const Tensor& from, const Order& order,
                     const std::function<Tensor()>& make_room);
  // Filters that change from run to run are transformed in each.
  Tensor transformed(Value anchor, const kernels::Convolution& window);
  Tensor pooled(Tensor weights) const;
  // A matmul with few rows waits for its weights, and a processor widens 16-bit ones as it multiplies. Those that were
  // trained in 16 bits are often saved in 32, and so are the scales of quantised ones.
  Tensor compact(Value anchor, const Tensor& weights) const;
  // A later operand of a product, packed once if it is constant.
  Tensor weights_of(Value anchor, Value value, kernels::Convolution& window);

  Draft& draft_;
  Options options_;
  ConstantPool* pool_;
  std::map<std::pair<Value, int64_t>, Tensor> packed_;  // by the weights and Convolution::winograd
  std::map<Value, std::vector<RowsCopy>> copies_;       // by what their operands are views of
};

}  // namespace tegula::graph
