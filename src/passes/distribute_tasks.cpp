// Needs inline-calls. Guarantees that a phase whose tasks load or store tiles, and start nothing asynchronous, has at
// most one task for each core. That task loops over every `cores`th of the original ones, so that pipeline-loops can
// overlap one's copies with another's work. Each trip starts with a `task` op, which also says that the trips are
// independent.

#include <algorithm>

#include "passes/staging.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

bool is_explicit(const Op& op) { return op.info().family == Family::order || op.code == Opcode::async; }

bool gains(const Op& phase) {
  return !phase.operands.empty() && phase.attributes.empty() && !holds(phase.region(), is_explicit) &&
         std::ranges::any_of(phase.region().ops, [](const auto& op) { return needs_staging(*op); });
}

class Distributor : public Rewriter {
 public:
  explicit Distributor(int64_t cores) : cores_(cores) {}

 private:
  void rewrite(const Op& op) override {
    if (op.code != Opcode::phase || !gains(op)) return copy(op);
    Builder& build = builder();
    const Values counts = mapped(op.operands);
    Value* total = build.index(1);
    for (Value* count : counts) total = build.op(Opcode::mul, {total, build.op(Opcode::max, {count, build.index(0)})});

    build.open(Opcode::phase, {build.op(Opcode::min, {total, build.index(cores_)})});
    Value* core = build.enter({Type::tile(i64)}).argument(0);
    build.open(Opcode::loop, {core, total, build.index(cores_)}, {0});
    Value* rest = build.enter({Type::tile(i64)}).argument(0);
    build.op(Opcode::task, {rest});
    Values indices(counts.size());
    for (size_t axis = counts.size() - 1; axis > 0; --axis) {
      indices[axis] = build.op(Opcode::rem, {rest, counts[axis]});
      rest = build.op(Opcode::div, {rest, counts[axis]});
    }
    indices[0] = rest;
    splice(op.region(), indices);
    for (int level = 0; level < 2; ++level) {
      build.op(Opcode::yield, {});
      build.close();
    }
  }

  int64_t cores_;
};

}  // namespace

void distribute_tasks(Module& module, const Scratchpad& device) { Distributor(device.cores).run(module.kernel); }

}  // namespace tegula::passes
