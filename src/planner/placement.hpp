#pragma once

// Chooses the memory that a computed value is written to.

#include <map>
#include <optional>

#include "graph/ir/usage.hpp"
#include "plan/plan.hpp"

namespace tegula::graph {

// New memory, dense in the given order.
Tensor fresh_tensor(DType type, const Dims& shape, const Order& order, bool is_constant);

// A value goes where a later copy would otherwise have to put it: into an output, a part of a concatenation, or the
// order that lets a reshape be a view. Failing that it lies in the order in which it is made, so layouts propagate.
class Placement {
 public:
  // `grows` allows outputs with spare capacity.
  Placement(const Graph& graph, const Usage& usage, bool grows);

  // If its order is still open, it becomes `natural`.
  const Tensor& output(size_t index, const Order& natural);
  const std::vector<KvCache>& kv_caches() const { return kv_caches_; }
  // The condition under which a part of a concatenation is in its place before the run starts.
  Dim is_in_place(Value concatenation, size_t operand) const;
  // Where its users would like the value, if they care. `natural` is the order in which it is made.
  std::optional<Tensor> wish(Value value, const Order& natural);
  // The wish, or else new memory. For a concatenation, the same every time.
  Tensor choose(Value value, const Order& natural);
  // Where a concatenation has this operand.
  Tensor part(Value concatenation, size_t operand, const Order& natural);
  // Lets go of a concatenation that is complete.
  void forget(Value concatenation) { concatenations_.erase(concatenation); }

 private:
  std::optional<Tensor> wish_of(Value user, Value value, const Order& natural);

  const Usage& usage_;
  std::vector<Tensor> outputs_;  // with no strides while the order is open
  std::vector<KvCache> kv_caches_;
  std::map<Value, Dim> appended_in_place_;
  std::map<Value, Tensor> concatenations_;
  int lookahead_ = 0;
};

}  // namespace tegula::graph
