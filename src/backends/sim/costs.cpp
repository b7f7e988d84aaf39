#include "backends/sim/costs.hpp"

#include <algorithm>
#include <cmath>

namespace tegula::sim {
namespace {

using ir::Family;
using ir::Op;
using ir::Opcode;
using ir::Value;
using Unit = Cost::Unit;

// A tile of one element lives in a register.
int64_t bytes_in_memory(const Value* value) {
  if (!value->type.is_tile() || value->shape().empty()) return 0;
  const int64_t elements = element_count(value->shape());
  return elements > 1 ? elements * bytes_of(value->dtype()) : 0;
}

bool keeps_order(const Op& transpose) {
  int64_t previous = -1;
  for (const int64_t axis : transpose.attributes) {
    if (transpose.operands[0]->shape()[static_cast<size_t>(axis)] == 1) continue;
    if (axis < previous) return false;
    previous = axis;
  }
  return true;
}

bool takes_one_run(const Op& extract) {
  const Shape& part = extract.result()->shape();
  bool inside_run = false;
  for (size_t axis = 0; axis < part.size(); ++axis) {
    if (inside_run && part[axis] != extract.operands[0]->shape()[axis]) return false;
    if (part[axis] > 1 && extract.attributes[part.size() + axis] != 1) return false;
    inside_run = inside_run || part[axis] > 1;
  }
  return true;
}

// Whether the result is only another way to address the operand's bytes.
bool moves_nothing(const Op& op) {
  switch (op.code) {
    case Opcode::reshape:
    case Opcode::broadcast:
    case Opcode::bitcast: return true;
    case Opcode::transpose: return keeps_order(op);
    case Opcode::extract: return takes_one_run(op);
    default: return false;
  }
}

bool is_immediate(const Op& op) { return op.code == Opcode::constant && op.attributes.size() == 1; }

// Each element that an operand really has is read once, however often a broadcast repeats it.
void count_read(const Value* operand, Cost& cost) {
  int64_t bytes = bytes_in_memory(operand);
  while (operand->op != nullptr && moves_nothing(*operand->op)) {
    operand = operand->op->operands[0];
    bytes = std::min(bytes, bytes_in_memory(operand));
  }
  if (operand->op != nullptr && is_immediate(*operand->op)) return;
  const Value* memory = operand->is(Opcode::load) ? ir::memory_of(operand->op->operands[0]) : nullptr;
  const bool in_weight = memory != nullptr && memory->is(Opcode::scratch) &&
                         static_cast<Space>(memory->op->attributes[0]) == Space::weight;
  (in_weight ? cost.weight_bytes_read : cost.core_bytes_read) += bytes;
}

void time_product(const Chip& chip, const Op& mma, Cost& cost) {
  const Value* right = mma.operands[1];
  const int64_t depth = right->shape()[0];
  const int64_t columns = right->shape()[1];
  const int64_t rows = element_count(mma.result()->shape()) / std::max<int64_t>(columns, 1);
  const auto rate_of = [&](const Value* value) {
    return chip.matrix.multiply_adds[static_cast<size_t>(value->dtype())];
  };
  if (const int64_t rate = std::min(rate_of(mma.operands[0]), rate_of(right)); rate > 0) {
    const int64_t padded = round_up(rows, chip.matrix.rows) * depth * round_up(columns, chip.matrix.columns);
    cost.unit = Unit::matrix;
    cost.cycles = chip.matrix.start_cycles + static_cast<Cycles>(ceil_div(padded, rate));
    cost.work = rows * depth * columns;
  } else {
    const int64_t bytes = rows * columns * bytes_of(mma.result()->dtype());
    cost.cycles = vector_cycles(chip, bytes, static_cast<double>(depth));
    cost.work = bytes * depth;
  }
}

Cost arithmetic_cost(const Chip& chip, const Op& op) {
  const double passes = chip.op_costs[static_cast<size_t>(op.code)];
  const Value* result = op.result();
  int64_t widest = bytes_in_memory(result);
  bool on_floats = is_float(result->dtype());
  for (const Value* operand : op.operands) {
    widest = std::max(widest, bytes_in_memory(operand));
    on_floats = on_floats || (operand->type.is_tile() && is_float(operand->dtype()));
  }
  if (widest == 0) return {Unit::scalar, on_floats ? chip.scalar.float_cycles * passes : chip.scalar.index_cycles};

  Cost cost{.unit = Unit::vector, .core_bytes_written = bytes_in_memory(result)};
  for (const Value* operand : op.operands) count_read(operand, cost);
  if (op.code == Opcode::mma) {
    time_product(chip, op, cost);
  } else if (op.info().family == Family::rearrange || op.code == Opcode::constant) {
    cost.cycles = vector_cycles(chip, cost.core_bytes_written, passes);
    cost.core_bytes_read = std::min(cost.core_bytes_read, cost.core_bytes_written);
    cost.weight_bytes_read = std::min(cost.weight_bytes_read, cost.core_bytes_written);
  } else {
    cost.cycles = vector_cycles(chip, widest, passes);
    // A reduction computes a running result for each element that it takes.
    cost.work = op.info().family == Family::reduce ? bytes_in_memory(op.operands[0]) : cost.core_bytes_written;
  }
  return cost;
}

}  // namespace

Cycles vector_cycles(const Chip& chip, int64_t bytes, double passes) {
  return chip.vector.start_cycles +
         std::ceil(static_cast<double>(ceil_div(bytes, chip.vector.bytes_per_cycle)) * passes);
}

Cost cost_of(const Chip& chip, const Op& op) {
  if (is_immediate(op) || moves_nothing(op)) return {};
  const Cost bookkeeping{Unit::scalar, chip.scalar.index_cycles};
  switch (op.info().family) {
    case Family::view: return op.code == Opcode::scratch ? Cost{} : bookkeeping;
    case Family::access: return op.code == Opcode::valid ? arithmetic_cost(chip, op) : Cost{};
    case Family::control: {
      // A loop costs a jump at the end of each trip, and a branch one at its start.
      const Op* owner = op.code == Opcode::yield ? op.block->parent : nullptr;
      const bool ends_trip = owner != nullptr && (owner->code == Opcode::loop || owner->code == Opcode::loop_while);
      return ends_trip || op.code == Opcode::branch ? bookkeeping : Cost{};
    }
    // Looking inside a kernel does not change its time.
    case Family::order:
    case Family::lowered:
    case Family::report: return {};
    default: return arithmetic_cost(chip, op);
  }
}

}  // namespace tegula::sim
