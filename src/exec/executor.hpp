#pragma once

// Runs a plan. Safe from many threads: they share the weights and the code, and each has its own arena.

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "exec/binding.hpp"
#include "exec/explain.hpp"
#include "plan/constant_pool.hpp"
#include "planner/footprint.hpp"

namespace tegula::graph {

class Executor {
 public:
  Executor(Graph graph, const Device& device, const Device& interpreter, const Device& folder, const Options& options,
           ConstantPool* pool = nullptr);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  const Plan& plan() const { return plan_; }
  const Device& device() const { return kernels_.device(); }
  // Those that the device must be sent: none, unless it has memory of its own.
  const std::vector<Buffer>& sent_constants() const { return constants_; }

  // Checks the guards, and compiles what these values of the symbols need. Gives the outputs' shapes.
  std::vector<Shape> prepare(const Shape& symbols);
  // Compiles all that values in these ranges need.
  void prepare_ranges(const Ranges& ranges);
  // The buffers, in the plan's order, have the right types and shapes, but any strides, alignment and overlap. No
  // outputs means that new ones are made. A queue's job passes its turn, and where the device has the constants. Every
  // address is in the memory that the device's kernels use.
  runtime::Outcome run(const Shape& given_symbols, std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                       const runtime::Turn* turn = nullptr, std::span<std::byte* const> constants = {});
  // What a run with these values of the symbols would use.
  std::vector<Explained> explain(const Shape& symbols);
  // Throws unless every guard holds.
  void check_guards(Symbols symbols) const;

 private:
  struct Workspace;
  struct Return {
    Executor* owner;
    void operator()(Workspace* workspace) const;
  };
  using Lease = std::unique_ptr<Workspace, Return>;

  const runtime::Backend& backend() const;
  std::optional<size_t> place_of(const Storage& storage) const;
  Lease lease();
  // With these extents, which have the plan's own symbols too.
  Binding& bound(Workspace& workspace, const Shape& symbols);
  void add_binding(Workspace& workspace, const Shape& symbols, bool may_stand_in);
  void reserve_arena(Workspace& workspace, const Binding& binding, double new_bytes) const;
  std::vector<Buffer> make_outputs(const Shape& symbols, std::span<const Buffer> inputs);
  bool only_appends(const Shape& symbols, std::span<const Buffer> inputs);
  std::unique_ptr<Executor> make_append_test(const Graph& graph, const Device& device, const Device& interpreter,
                                             const Options& options);
  [[noreturn]] void refuse(const Guard& guard, Symbols symbols) const;

  std::vector<size_t> append_test_inputs_;
  std::unique_ptr<Executor> append_test_;  // see append_test.hpp
  KernelLibrary kernels_;
  Plan plan_;
  Variants variants_;
  Formulas guard_formulas_;
  std::vector<Number> guards_;
  StoredActivations activations_;
  std::vector<Buffer> constants_;
  std::map<const Storage*, size_t> constant_places_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace tegula::graph
