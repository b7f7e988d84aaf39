#pragma once

// Runs a plan. Safe from many threads: they share the weights and the code, and each has its own arena.

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "graph/launch.hpp"

namespace tegula::graph {

class Executor {
 public:
  Executor(Graph graph, const Device& device);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  const Plan& plan() const { return plan_; }
  const Device& device() const { return kernels_.device(); }

  // Checks the guards, and compiles what these values of the symbols need. Gives the outputs' shapes.
  std::vector<Shape> prepare(const Shape& symbols);
  // The buffers, in the plan's order, have the right types and shapes, but any strides, alignment and overlap. No
  // outputs means that new ones are made. A queue's job passes its turn.
  runtime::Outcome run(const Shape& symbols, std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                       const runtime::Turn* turn = nullptr);
  // What a run with these values of the symbols would use.
  Schedule schedule(const Step& step, Symbols symbols);
  // Throws unless every guard holds.
  void check_guards(Symbols symbols) const;

 private:
  struct Binding;
  struct Workspace;
  struct Return {
    Executor* owner;
    void operator()(Workspace* workspace) const;
  };
  using Lease = std::unique_ptr<Workspace, Return>;

  Lease lease();
  Binding& binding(Workspace& workspace, const Shape& symbols);
  Binding bind(const Shape& symbols);
  // The step's arguments at made-up addresses. Those that hold extents are real, and `owned` keeps them.
  std::vector<Buffer> stand_ins(const Step& step, Symbols symbols, std::vector<Buffer>& owned) const;

  KernelLibrary kernels_;
  Plan plan_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace tegula::graph
