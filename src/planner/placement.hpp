#pragma once

// Chooses the memory that a computed value is written to.

#include <map>
#include <optional>
#include <set>

#include "graph/ir/regions.hpp"
#include "graph/ir/usage.hpp"
#include "plan/plan.hpp"

namespace tegula::graph {

// New memory, dense in the given order.
Tensor fresh_tensor(DType type, const Dims& shape, const Order& order, bool is_constant);
// The same, but each row starts on an aligned address. The innermost extent is fixed.
Tensor with_padded_rows(DType type, const Dims& shape, const Order& order, bool is_constant);

// A value goes where a later copy would otherwise have to put it: into an output, a part of a concatenation, or the
// order that lets a reshape be a view, or the result that updates it. Failing that it lies in the order in which it is
// made, so layouts propagate.
class Placement {
 public:
  // If `grows`, it adds the outputs that grow to the plan's states. The plan has its inputs.
  Placement(const Graph& graph, const Usage& usage, bool grows, Plan& plan);

  // If its order is still open, it becomes `natural`.
  const Tensor& output(size_t index, const Order& natural);
  // The condition under which this operand of a concatenation, or of an `extend`, is in its place before the run
  // starts.
  Dim is_in_place(Value node, size_t operand) const;
  // Where its users would like the value, if they care. `natural` is the order in which it is made.
  std::optional<Tensor> wish(Value value, const Order& natural);
  // The wish, or else new memory. For a concatenation or an update, the same every time.
  Tensor choose(Value value, const Order& natural);
  // Where a concatenation has this operand.
  Tensor part(Value concatenation, size_t operand, const Order& natural);
  // Lets go of a concatenation or an update that is complete.
  void forget(Value node) { settled_.erase(node); }

 private:
  std::optional<Tensor> wish_of(Value user, Value value, const Order& natural);

  const Usage& usage_;
  Regions loops_;
  std::vector<Tensor> outputs_;  // with no strides while the order is open
  std::map<Value, Dim> appended_in_place_;
  std::map<Value, Tensor> settled_;
  std::set<std::shared_ptr<Storage>> overwritten_;  // by an update
  int lookahead_ = 0;
};

}  // namespace tegula::graph
