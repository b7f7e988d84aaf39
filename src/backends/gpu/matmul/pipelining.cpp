#include "backends/gpu/matmul/pipelining.hpp"

#include <algorithm>
#include <unordered_set>

#include "backends/gpu/codegen/ops.hpp"
#include "backends/gpu/codegen/phase.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/tma.hpp"
#include "backends/gpu/obstacle.hpp"
#include "ir/rewriter.hpp"
#include "passes/facts.hpp"
#include "passes/scratchpad.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t usual_stages = 4, usual_tma_stages = 8;
// A second block, which computes while the first stores its results, is worth more than stages beyond these.
constexpr int64_t enough_stages = 3;

// Whether it is a box of one of the kernel's arguments.
bool is_plain(const Value* view) {
  if (view->op == nullptr) return true;
  return (view->is(Opcode::slice) || view->is(Opcode::index) || view->is(Opcode::permute)) &&
         is_plain(view->op->operands[0]);
}

// Adds the loop's loads that are worth starting early, and gives it as many stages as fit.
void choose_loads(Op& loop, const Dialect& dialect, Copies copies, int64_t threads, const Uses& uses,
                  std::unordered_set<const Op*>& loads) {
  if (passes::holds(loop.region(),
                    [](const Op& op) { return op.code == Opcode::loop || op.code == Opcode::loop_while; }))
    return;
  int64_t in_slots = 0, staged = 0;
  walk(loop.region(), [&](const Op& op) {
    if (op.code != Opcode::mma || !suits_tensor_cores(dialect, op)) return;
    int64_t bytes = 0;
    for (const size_t side : {0, 1}) {
      const Value* tile = op.operands[side];
      const bool is_transposed = tile->is(Opcode::transpose) && tile->type.rank() == 2;
      const Value* loaded = is_transposed ? tile->op->operands[0] : tile;
      const bool suits = op.block == &loop.region() && loaded->is(Opcode::load) && is_plain(loaded->op->operands[0]) &&
                         tile->type.rank() < max_rank && uses.ends_at(tile, op) &&
                         (!is_transposed || uses.ends_at(loaded, *tile->op));
      if (suits) loads.insert(loaded->op);
      if (suits) in_slots += most_operand_bytes(tile->type);
      // An operand of 8 or 32 bits may have to be turned. A first one that is computed may well stay in registers.
      if (suits ? !is_half(tile->dtype()) : side == 1 || !tile->is(Opcode::cast) || tile->block != op.block)
        bytes += most_operand_bytes(tile->type);
    }
    staged += bytes;
  });
  if (in_slots == 0) return;
  const bool uses_tma = copies == Copies::tma;
  const auto stages_in = [&](int64_t bytes) { return (bytes - staged - (uses_tma ? signal_bytes : 0)) / in_slots; };
  int64_t& stages = loop.attributes[0];
  if (const int64_t in_half = stages_in(dialect.shared_bytes_of_two());
      stages == 0 && uses_tma && threads == warpgroup_size && in_half >= enough_stages)
    stages = std::min(in_half, usual_tma_stages);
  if (stages == 0) stages = uses_tma ? usual_tma_stages : usual_stages;
  stages = std::clamp<int64_t>(stages_in(dialect.shared_bytes), 1, stages);
}

class ToTmaLoads : public Rewriter {
 public:
  explicit ToTmaLoads(const Module& module) : module_(module) {}

 private:
  // A fetch needs no wait: its slot's next reader is given the slot once it is full.
  void rewrite(const Op& op) override {
    if (op.code == Opcode::wait) return;
    if (op.code != Opcode::copy) return copy(op);
    if (uniform_constant(op.operands[2]) != 0) throw Obstacle("a bulk copy pads only with 0");
    Value* slots = mapped(memory_of(op.operands[0]));
    slots->op->text = slots_label;
    build_tma_load(builder(), module_, slots, mapped(op.operands[1]));
  }

  const Module& module_;
};

class ToAsyncs : public Rewriter {
  void rewrite(const Op& op) override {
    if (op.code != Opcode::copy) return copy(op);
    Builder& build = builder();
    Value* to = mapped(op.operands[0]);
    memory_of(to)->op->text = slots_label;
    const auto whole = [&](Value* view, Value* last) {
      Values operands(1 + to->type.rank(), build.index(0));
      operands[0] = view;
      operands.push_back(last);
      return operands;
    };
    build.open(Opcode::async, {});
    build.enter({});
    Value* tile = build.build(
        {Opcode::load, whole(mapped(op.operands[1]), mapped(op.operands[2])), {}, Type::tile({}, to->shape())});
    build.op(Opcode::store, whole(to, tile));
    build.op(Opcode::yield, {build.index(0)});
    map(op.result(), build.close().result());
  }
};

}  // namespace

void pipeline_operands(Module& module, const Dialect& dialect, Copies copies) {
  if (copies == Copies::plain) return;
  std::unordered_set<const Op*> loads;
  for (const auto& phase : module.kernel.body->ops) {
    if (phase->code != Opcode::phase || !phase->attributes.empty() ||
        passes::holds(phase->region(), [](const Op& op) { return op.code == Opcode::call; }))
      continue;
    const Uses uses(module, phase->region());
    const int64_t threads = threads_for(dialect, *phase);
    walk(phase->region(), [&](Op& op) {
      if (op.code == Opcode::loop) choose_loads(op, dialect, copies, threads, uses, loads);
    });
  }
  if (loads.empty()) return;
  passes::Scratchpad device;
  device.alignment = 1;
  device.is_worth_staging = [&](const Op& access) { return loads.contains(&access); };
  device.lead = copies == Copies::tma ? passes::Scratchpad::Lead::by_device : passes::Scratchpad::Lead::last;
  passes::pipeline_loops(module, device);
  if (copies == Copies::tma) ToTmaLoads(module).run(module.kernel);
  else ToAsyncs().run(module.kernel);
}

}  // namespace tegula::gpu
