#pragma once

// A plan while it is being made: the steps so far, and the tensor that each live value lies in.

#include <map>

#include "plan/kernel_library.hpp"
#include "planner/placement.hpp"

namespace tegula::graph {

bool is_fixed_constant(const Tensor& tensor);
void note_origins(Step& step, Value node);

class Draft {
 public:
  // The plan has its inputs.
  Draft(Graph& graph, Plan& plan, KernelLibrary& library, const Options& options)
      : kernels(library), usage(graph), placement(graph, usage, options.fuse, plan), graph_(graph) {}

  KernelLibrary& kernels;
  const Usage usage;
  Placement placement;
  std::vector<Step> steps;
  std::optional<size_t> region;  // that is being planned

  bool is_on_cpu() const { return kernels.device().target().kind == DeviceKind::cpu; }
  bool is_on_gpu() const { return kernels.device().target().kind == DeviceKind::gpu; }

  bool has(Value value) const { return tensors_.contains(value); }
  void define(Value value, Tensor tensor) { tensors_.emplace(value, std::move(tensor)); }
  // Dropping a constant's last tensor frees its memory.
  void drop(Value value) { tensors_.erase(value); }
  // A source or a view gets its tensor when it is first asked for, which for a view may take a copy.
  Tensor tensor_of(Value value);
  // For a result that a kernel writes by itself.
  Tensor dense_place(Value value);
  Tensor dense_operand(Value operand, Value user);

  Tensor dense_copy(const Tensor& from, const Order& order, Value cause);
  // A constant is copied now, and anything else by a step.
  void copy(const Tensor& from, const Tensor& to, Value cause, const Dim& condition);
  void add_row_wise(Step step, Value cause);

 private:
  Tensor source_tensor(Value value);
  // Nothing if the view needs a copy.
  std::optional<Tensor> in_place_of_views(Value view);
  Tensor view_tensor(Value view);

  Graph& graph_;
  std::map<Value, Tensor> tensors_;
};

}  // namespace tegula::graph
