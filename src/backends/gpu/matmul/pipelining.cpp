#include "backends/gpu/matmul/pipelining.hpp"

#include <algorithm>

#include "backends/gpu/codegen/team.hpp"
#include "backends/gpu/matmul/mma.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/tma.hpp"
#include "backends/gpu/obstacle.hpp"
#include "ir/rewriter.hpp"
#include "passes/facts.hpp"
#include "passes/scratchpad.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t usual_stages = 4, most_tma_stages = 8;
// A second block on the multiprocessor, of this kernel or of the next, is worth more than stages beyond these.
constexpr int64_t enough_stages = 4;
// For the vectors and the reductions of each task's epilogue.
constexpr int64_t temporary_bytes = 4096;

using Slots = std::unordered_map<const Op*, int64_t>;

// Whether it is a box of one of the kernel's arguments.
bool is_plain(const Value* view) {
  if (view->op == nullptr) return true;
  return (view->is(Opcode::slice) || view->is(Opcode::index) || view->is(Opcode::permute) || view->is(Opcode::split)) &&
         is_plain(view->op->operands[0]);
}

bool is_innermost_loop(const Op& op) {
  return op.code == Opcode::loop && !passes::holds(op.region(), [](const Op& inner) {
           return inner.code == Opcode::loop || inner.code == Opcode::loop_while;
         });
}

// The factors of the mmas in a block.
class FactorFinder {
 public:
  FactorFinder(const Block& block, const Dialect& dialect, const Uses& uses) : dialect_(dialect), uses_(uses) {
    walk(block, [&](const Op& op) {
      if (op.code != Opcode::mma || !takes_operands(dialect, op)) return;
      staged_bytes = std::max(staged_bytes, add(op, 0) + add(op, 1));
    });
  }

  std::vector<const Op*> loads;  // that are worth starting early
  int64_t staged_bytes = 0;      // the most that one mma must store by itself

 private:
  // Whether mmas alone read it, and as factors.
  bool is_only_factor(const Value* tile) const {
    return std::ranges::all_of(uses_.users_of(tile), [&](const Op* user) {
      if (user->code == Opcode::mma) return user->operands[2] != tile && takes_operands(dialect_, *user);
      return (user->code == Opcode::transpose || user->code == Opcode::reshape) && is_only_factor(user->result());
    });
  }

  // Gives the bytes that it may be staged in.
  int64_t add(const Op& mma, size_t side) {
    const Value *tile = mma.operands[side], *loaded = Factor(tile).source;
    const bool suits = loaded->is(Opcode::load) && is_plain(loaded->op->operands[0]) && loaded->type.rank() >= 2 &&
                       loaded->type.rank() < max_rank && is_only_factor(loaded);
    if (suits && std::ranges::count(loads, loaded->op) == 0) loads.push_back(loaded->op);
    // A first factor that is computed may well stay in registers.
    const bool is_staged = suits ? needs_k_major(dialect_, mma) && !lies_k_major(tile, side)
                                 : side == 1 || !is_half(tile->dtype()) ||
                                       (tile->op != nullptr && !tile->is(Opcode::cast) && !tile->is(Opcode::loop));
    return is_staged ? most_operand_bytes(tile->type) : 0;
  }

  // As far as is plain to see.
  bool lies_k_major(const Value* tile, size_t side) const {
    const Factor factor(tile);
    const Value* view = factor.source->op->operands[0];
    while (view->op != nullptr && !view->is(Opcode::permute)) view = view->op->operands[0];
    const Parameter* parameter = parameter_of(uses_.module(), view);
    if (parameter == nullptr || (tile->dtype() == f32 && !dialect_.has_warpgroups())) return false;
    return ((parameter->layout == ir::Layout::columns) != factor.is_transposed) == (side == 1);
  }

  const Dialect& dialect_;
  const Uses& uses_;
};

// A row of numbers that each iteration spreads over the columns of its sums, as attention's gradients do with the
// softmax's statistics. Each thread needs many of them, and would wait for the memory in every iteration.
bool is_row_for_sums(const Op& op, const Uses& uses) {
  if (op.code != Opcode::load || op.result()->type.rank() != 2 || !is_plain(op.operands[0])) return false;
  const Shape& shape = op.result()->shape();
  const auto is_broadcast = [](const Op* user) { return user->code == Opcode::broadcast; };
  return shape[0] == 1 && shape[1] * bytes_of(op.result()->dtype()) % panel_bytes == 0 &&
         std::ranges::all_of(uses.users_of(op.result()), is_broadcast);
}

int64_t bytes_of_slots(const std::vector<const Op*>& loads) {
  int64_t bytes = 0;
  for (const Op* load : loads) {
    const Type& tile = load->result()->type;
    const bool is_row = tile.shape[0] == 1 && tile.rank() == 2;
    bytes += is_row ? Operand{"", tile.dtype, tile.shape, false}.bytes() : most_operand_bytes(tile);
  }
  return bytes;
}

// ---- TMA

// How often one block runs the load, if that is known.
std::optional<int64_t> times_run(const Op& load, const Dialect& dialect) {
  int64_t times = 1;
  const Op* around = load.block->parent;
  for (; around->code != Opcode::phase; around = around->block->parent) {
    if (around->code == Opcode::branch) continue;
    const std::optional<int64_t> iterations = iterations_of(*around);
    if (!iterations) return std::nullopt;
    times *= std::clamp<int64_t>(*iterations, 1, most_tma_stages);
  }
  const std::optional<int64_t> tasks = task_count(*around);
  return tasks ? std::optional(times * std::max<int64_t>(ceil_div(*tasks, dialect.processors), 1)) : std::nullopt;
}

// The loads of the innermost loops stream, and get as many slots as fit. Any others get one, or two if room is left.
void choose_slots(const Module& module, const Op& phase, const Dialect& dialect, Slots& slots) {
  const Uses uses(module, phase.region());
  FactorFinder factors(phase.region(), dialect, uses);
  const Team team = team_for(dialect, phase, true);
  const int64_t reserved = signal_bytes + temporary_bytes;
  const bool has_streams =
      std::ranges::any_of(factors.loads, [](const Op* load) { return is_innermost_loop(*load->block->parent); });
  std::vector<const Op*> streams, others;
  for (const Op* load : factors.loads) {
    const bool is_stream = !has_streams || is_innermost_loop(*load->block->parent);
    const std::string_view why = tma_obstacle(module, *load);
    if (!why.empty() && is_stream) throw Obstacle(std::string(why));
    if (why.empty()) (is_stream ? streams : others).push_back(load);
    else factors.staged_bytes += most_operand_bytes(load->result()->type);
  }
  if (streams.empty()) return;
  for (const auto& op : streams[0]->block->ops)
    if (has_streams && is_row_for_sums(*op, uses) && tma_obstacle(module, *op).empty()) streams.push_back(op.get());

  const int64_t fixed = reserved + factors.staged_bytes * team.turns + bytes_of_slots(others),
                each = bytes_of_slots(streams);
  const Op& loop = *streams[0]->block->parent;
  const int64_t asked = loop.code == Opcode::loop ? loop.attributes[0] : 0;
  const int64_t useful =
      asked != 0 ? asked : std::min(times_run(*streams[0], dialect).value_or(most_tma_stages), most_tma_stages);
  const auto room_beside = [&](int64_t blocks) { return dialect.shared_bytes_of(blocks) - fixed; };
  // Blocks hide each other's waits, so many of them need fewer stages each.
  const auto has_enough = [&](int64_t blocks) {
    return room_beside(blocks) / each >= std::min(useful, others.empty() && blocks == 2 ? enough_stages : 2);
  };
  int64_t blocks = team.blocks;
  while (blocks > 1 && !has_enough(blocks)) --blocks;
  const int64_t room = room_beside(blocks);
  // With a second slot for the others, the producer can start on the next task while this one runs.
  const int64_t with_second = (room - bytes_of_slots(others)) / each;
  const int64_t stages = std::clamp<int64_t>(with_second >= enough_stages - 1 ? with_second : room / each, 1, useful);
  for (const Op* load : streams) slots[load] = stages;
  for (const Op* load : others) slots[load] = room - stages * each >= bytes_of_slots(others) ? 2 : 1;
}

// ---- Asynchronous copies

// Adds the loop's loads, and gives it as many stages as fit.
void choose_stages(Op& loop, const Dialect& dialect, const Uses& uses, Slots& slots) {
  FactorFinder factors(loop.region(), dialect, uses);
  std::erase_if(factors.loads, [&](const Op* load) {
    if (load->block == &loop.region()) return false;
    factors.staged_bytes += most_operand_bytes(load->result()->type);
    return true;
  });
  if (factors.loads.empty()) return;
  // wgmma cannot round what it reads to TF32, so such operands are stored again.
  if (factors.loads[0]->result()->dtype() == f32 && dialect.uses_tf32)
    factors.staged_bytes += bytes_of_slots(factors.loads);
  int64_t& stages = loop.attributes[0];
  stages = std::clamp<int64_t>((dialect.shared_bytes - factors.staged_bytes) / bytes_of_slots(factors.loads), 1,
                               stages == 0 ? usual_stages : stages);
  for (const Op* load : factors.loads) slots[load] = stages;
}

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
  Slots slots;
  for (const auto& phase : module.kernel.body->ops) {
    if (phase->code != Opcode::phase || team_for(dialect, *phase, false).jumps) continue;
    if (copies == Copies::tma) {
      choose_slots(module, *phase, dialect, slots);
      continue;
    }
    const Uses uses(module, phase->region());
    walk(phase->region(), [&](Op& op) {
      if (is_innermost_loop(op)) choose_stages(op, dialect, uses, slots);
    });
  }
  if (slots.empty()) return;
  if (copies == Copies::tma) return use_tma(module, slots);

  passes::Scratchpad device;
  device.alignment = 1;
  device.is_worth_staging = [&](const Op& access) { return slots.contains(&access); };
  device.lead = passes::Scratchpad::Lead::last;
  passes::pipeline_loops(module, device);
  ToAsyncs().run(module.kernel);
}

}  // namespace tegula::gpu
