#pragma once

// Runs a plan. Safe from many threads: they share the weights and the code, and each has its own arena.

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "graph/launch.hpp"

namespace tegula::graph {

class Executor {
 public:
  Executor(Graph graph, const Device& device, const Device& interpreter);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  const Plan& plan() const { return plan_; }
  const Device& device() const { return kernels_.device(); }
  // Those that the device must be sent: none, unless it has memory of its own.
  const std::vector<Buffer>& sent_constants() const { return constants_; }

  // Checks the guards, and compiles what these values of the symbols need. Gives the outputs' shapes.
  std::vector<Shape> prepare(const Shape& symbols);
  // The buffers, in the plan's order, have the right types and shapes, but any strides, alignment and overlap. No
  // outputs means that new ones are made. A queue's job passes its turn, and where the device has the constants. Every
  // address is in the memory that the device's kernels use.
  runtime::Outcome run(const Shape& symbols, std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                       const runtime::Turn* turn = nullptr, std::span<std::byte* const> constants = {});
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

  const runtime::Backend& backend() const;
  // A run's memory lies in regions: the arena, each input, each output, then each constant that is sent.
  std::optional<size_t> region_of(const Storage& storage) const;
  Lease lease();
  Binding& binding(Workspace& workspace, const Shape& symbols);
  Binding bind(const Shape& symbols);
  // The step's arguments at made-up addresses. Those that hold extents are real, and `owned` keeps them.
  std::vector<Buffer> stand_ins(const Step& step, Symbols symbols, std::vector<Buffer>& owned) const;

  KernelLibrary kernels_;
  Plan plan_;
  std::vector<Buffer> constants_;
  std::map<const Storage*, size_t> constant_regions_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace tegula::graph
