#pragma once

// Runs a plan. Safe from many threads: they share the weights and the code, and each has its own arena.

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "exec/binder.hpp"
#include "plan/constant_pool.hpp"
#include "planner/footprint.hpp"

namespace tegula::graph {

// A buffer in the memory that the back end's kernels use, as a dense one of the host's. It may be the same.
Buffer fetched(const runtime::Backend& backend, const Buffer& buffer);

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
  struct Prepared;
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
  // `symbols` has those of the KV caches too.
  Prepared& prepared(Workspace& workspace, const Shape& symbols);
  Prepared bind(const Shape& symbols, int64_t arena_held);
  // With the symbols for outputs that have no spare capacity.
  Shape without_spare_capacity(Shape symbols) const;
  // If outputs grow, makes those that are missing and completes the symbols. Says which outputs are used with their
  // spare capacity.
  std::vector<bool> grow(Shape& symbols, std::span<const Buffer> inputs, std::vector<Buffer>& outputs) const;

  KernelLibrary kernels_;
  Plan plan_;
  Binder binder_;
  StoredActivations activations_;
  std::vector<Buffer> constants_;
  std::map<const Storage*, size_t> constant_regions_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace tegula::graph
