#include "backends/cpu/codegen/tiles.hpp"

#include <algorithm>

#include "backends/cpu/codegen/arithmetic.hpp"

namespace tegula::cpu {

using namespace ir;

namespace {

// A tile of at most this many vectors gets straight code, not loops.
constexpr int64_t small_vectors = 4;
constexpr int64_t line_of_floats = 16;

}  // namespace

void Tiles::set(const Value* value, const Memory& memory) {
  if (is_single(value)) set(value, out.load(memory.address, memory.dtype));
  else memories_[value] = memory;
}

const Memory* Tiles::find(const Value* value) const {
  const auto found = memories_.find(value);
  return found != memories_.end() ? &found->second : nullptr;
}

Reg Tiles::evaluate(const Value* value, const Regs& index, int64_t lanes) const {
  Computed computed;
  return evaluate(value, index, lanes, computed);
}

Reg Tiles::evaluate(const Value* value, const Regs& index, int64_t lanes, Computed& computed) const {
  if (const auto found = registers_.find(value); found != registers_.end()) return out.splat(found->second, lanes);
  if (const auto found = computed.find(value); found != computed.end()) return found->second;
  if (const Memory* memory = find(value)) return computed[value] = load(*memory, value->shape(), index, lanes);
  const Location user = out.locate(value->op->location);
  const Reg result = compute(*value->op, index, lanes, computed);
  out.locate(user);
  return computed[value] = result;
}

Reg Tiles::compute(const Op& op, const Regs& index, int64_t lanes, Computed& computed) const {
  const DType dtype = op.result()->dtype();
  const Shape& shape = op.result()->shape();
  if (op.code == Opcode::constant) return out.constant(op.attributes[0], dtype, lanes);
  if (op.code == Opcode::iota) {
    const bool along = static_cast<size_t>(op.attributes[0]) == vector_axis(shape);
    Regs steps;
    for (int64_t lane = 0; lane < lanes; ++lane) steps.push_back(out.constant(along ? lane : 0, dtype));
    return out.splat(cast(out, index[op.attributes[0]], i64, dtype, 1), lanes) + out.vector_of(steps);
  }
  const Value* first = op.operands[0];
  if (is_view_op(op)) {
    Regs source = numbers(Shape(first->type.rank(), 0));
    if (is_single(first)) return evaluate(first, source, lanes, computed);
    if (const std::optional<Shape> kept = kept_axes(op)) {
      for (size_t axis = 0; axis < shape.size(); ++axis)
        if ((*kept)[axis] >= 0) source[(*kept)[axis]] = index[axis];
      return evaluate(first, source, lanes, computed);
    }
    const size_t shift = shape.size() - source.size();  // a broadcast
    for (size_t axis = 0; axis < source.size(); ++axis)
      if (first->shape()[axis] != 1) source[axis] = index[axis + shift];
    if (vector_axis(first->shape()) + shift == vector_axis(shape)) return evaluate(first, source, lanes);
    return out.splat(evaluate(first, source, 1), lanes);
  }
  Regs operands;
  for (const Value* operand : op.operands) operands.push_back(evaluate(operand, index, lanes, computed));
  if (op.code == Opcode::cast) return cast(out, operands[0], first->dtype(), dtype, lanes);
  if (op.code == Opcode::bitcast) return convert(LLVMBitCast, operands[0], out.type_of(dtype, lanes));
  return arithmetic(out, op.code, op.operands.back()->dtype(), operands);
}

Memory Tiles::memory_of(const Value* value) {
  const Memory* memory = find(value);
  return memory != nullptr ? *memory : copy_of(value);
}

Memory Tiles::copy_of(const Value* value) {
  Memory copy =
      fits_registers(value->shape()) ? allocate_carried(value->type) : allocate(value->dtype(), value->shape());
  write(copy, value, extents_of(value));
  return copy;
}

void Tiles::write(const Memory& target, const Value* value, const Regs& extents) const {
  each_vector(value->shape(), extents,
              [&](const Regs& index, int64_t lanes) { store(target, index, evaluate(value, index, lanes)); });
}

// A view or a constant table may be all of a buffer too, but it is another value's.
const Memory* Tiles::spare_buffer(const Value* value, const Op& user) const {
  const Memory* memory = find(value);
  const bool borrowed = value->op != nullptr && (is_view_op(*value->op) || value->is(Opcode::constant));
  return memory != nullptr && memory->whole && !borrowed && placement.ends_at(value, user) ? memory : nullptr;
}

void Tiles::visit_sources(const Value* value, const std::function<void(const Memory&)>& visit) const {
  std::vector<const Value*> pending = {value};
  std::unordered_set<const Value*> seen;
  while (!pending.empty()) {
    const Value* next = pending.back();
    pending.pop_back();
    if (registers_.contains(next) || !seen.insert(next).second) continue;
    if (const Memory* memory = find(next)) visit(*memory);
    else pending.insert(pending.end(), next->op->operands.begin(), next->op->operands.end());
  }
}

Memory Tiles::whole_buffer(Reg address, DType dtype, const Shape& shape) const {
  return {address, numbers(row_major_strides(shape)), dtype, address, true};
}

Memory Tiles::allocate(DType dtype, const Shape& shape) {
  const Reg start = out.at(workspace_, out.number(workspace_bytes_), u8);
  workspace_bytes_ += round_up(element_count(shape) * bytes_of(dtype), 64);
  return whole_buffer(start, dtype, shape);
}

Memory Tiles::allocate_carried(const Type& type) {
  if (!is_small(type.shape)) return allocate(type.dtype, type.shape);
  return whole_buffer(out.on_stack(type.dtype, element_count(type.shape)), type.dtype, type.shape);
}

Reg Tiles::address(const Memory& memory, const Regs& index) const {
  Reg result = memory.address;
  if (moved.first != nullptr && memory.buffer == moved.first) result = out.at(result, moved.second, memory.dtype);
  for (size_t axis = 0; axis < index.size(); ++axis)
    result = out.at(result, index[axis] * memory.strides[axis], memory.dtype);
  return result;
}

Reg Tiles::load(const Memory& memory, const Shape& shape, const Regs& index, int64_t lanes) const {
  const Reg first = address(memory, index), stride = lanes == 1 ? out.number(1) : memory.strides[vector_axis(shape)];
  if (stride.known() == 1) return out.load(first, memory.dtype, lanes);
  if (stride.known() == 0) return out.splat(out.load(first, memory.dtype), lanes);
  if (const int64_t step = stride.known().value_or(0); step > 1 && step <= std::min(longest_shuffled_stride, lanes))
    return out.load_every(first, step, memory.dtype, lanes);
  Regs elements;
  for (int64_t lane = 0; lane < lanes; ++lane)
    elements.push_back(out.load(out.at(first, stride * lane, memory.dtype), memory.dtype));
  return out.vector_of(elements);
}

void Tiles::store(const Memory& memory, const Regs& index, Reg value) const {
  out.store(address(memory, index), value, memory.dtype);
}

Regs Tiles::numbers(const Shape& values) const {
  Regs regs;
  for (const int64_t value : values) regs.push_back(out.number(value));
  return regs;
}

Regs Tiles::needed(const Need& need, const Shape& shape) const {
  Regs extents = numbers(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (need[axis].empty() || shape[axis] == 1) continue;
    Reg most = out.number(0);
    for (const Bound& bound : need[axis])
      most = greatest(divide_up(divide_up(single(bound.end), bound.multiple) * bound.multiple, bound.divisor), most);
    extents[axis] = least(most, shape[axis]);
  }
  return extents;
}

Regs Tiles::touched(const Need& need, const Shape& shape) const {
  if (is_small(shape)) return numbers(shape);
  Regs extents = needed(need, shape);
  const size_t axis = vector_axis(shape);
  const int64_t lanes = out.machine().lanes;
  extents[axis] =
      shape[axis] <= lanes ? out.number(shape[axis]) : least(divide_up(extents[axis], lanes) * lanes, shape[axis]);
  return extents;
}

bool Tiles::fits_registers(const Shape& shape) const {
  return element_count(shape) <= line_of_floats && is_small(shape);
}

bool Tiles::is_small(const Shape& shape) const {
  if (shape.empty()) return true;
  const int64_t length = shape[vector_axis(shape)];
  return element_count(shape) / length * ceil_div(length, out.machine().lanes) <= small_vectors;
}

void Tiles::each_vector(const Shape& shape, const Regs& extents, const Visit& visit, bool unroll) const {
  if (shape.empty()) return visit({}, 1);
  const size_t axis = vector_axis(shape);
  const int64_t lanes = out.machine().lanes, tail = shape[axis] % lanes, body = shape[axis] - tail;
  if (unroll && is_small(shape)) {
    Shape index(shape.size(), 0);
    do {
      if (index[axis] % lanes == 0) visit(numbers(index), index[axis] < body ? lanes : tail);
    } while (next_index(index, shape));
    return;
  }
  Regs rows = extents;
  rows[axis] = out.number(1);
  each_element(rows, [&](Regs index) {
    const auto visit_at = [&](Reg position, int64_t count) {
      index[axis] = position;
      visit(index, count);
    };
    if (body == lanes && extents[axis].known() == lanes) visit_at(out.number(0), lanes);
    else if (body > 0)
      out.loop(out.number(0), least(extents[axis], body), lanes, [&](Reg position) { visit_at(position, lanes); });
    if (tail > 0) out.when(extents[axis] > body, [&] { visit_at(out.number(body), tail); });
  });
}

void Tiles::each_element(const Regs& extents, const std::function<void(const Regs&)>& visit) const {
  Regs index;
  const std::function<void()> descend = [&] {
    if (index.size() == extents.size()) return visit(index);
    out.loop(extents[index.size()], [&](Reg position) {
      index.push_back(position);
      descend();
      index.pop_back();
    });
  };
  descend();
}

}  // namespace tegula::cpu
