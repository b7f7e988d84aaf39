// Reads and writes. A window is used in place when it holds all that the loops will touch, which is decided as the
// kernel runs; otherwise its tile passes through a buffer.

#include <algorithm>

#include "backends/cpu/codegen/copies.hpp"
#include "backends/cpu/codegen/ops.hpp"
#include "backends/cpu/matmul/mma.hpp"
#include "backends/cpu/matmul/prefetch_queue.hpp"

namespace tegula::cpu {
namespace {

using namespace ir;

struct Box {
  Memory memory;
  Shape shape;
  Reg inside;
  Regs begins, ends;

  Box(const Tiles& tiles, const Value* value) : shape(value->shape()) {
    const Window window(value);
    memory = {
        tiles.out.at(tiles.single(window.memory), tiles.single(window.offset), value->dtype()), {}, value->dtype()};
    inside = tiles.single(window.inside);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      memory.strides.push_back(tiles.single(window.strides[axis]));
      begins.push_back(tiles.single(window.begins[axis]));
      ends.push_back(tiles.single(window.ends[axis]));
    }
  }

  Reg covers(const Regs& extents) const {
    Reg result = inside;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      result = both(result, both(equal(begins[axis], 0), ends[axis] >= extents[axis]));
    return result;
  }

  Reg is_contiguous() const { return equal(memory.strides[vector_axis(shape)], 1); }

  // The window where `direct` holds, and the buffer where it does not.
  Memory or_else(Reg direct, const Memory& buffer) const {
    if (direct.known() == 0) return buffer;
    Memory chosen{select(direct, memory.address, buffer.address), buffer.strides, memory.dtype};
    for (size_t axis = 0; axis < vector_axis(shape); ++axis)
      chosen.strides[axis] = select(direct, memory.strides[axis], buffer.strides[axis]);
    chosen.in_place = direct;
    return chosen;
  }
};

// Whether a column is only ever broadcast along rows, and so is never loaded as vectors.
bool is_only_repeated(const Placement& placement, const Value* value) {
  return std::ranges::all_of(placement.users_of(value), [&](const Op* user) {
    if (user->code != Opcode::broadcast) return false;
    const Shape& shape = user->result()->shape();
    return vector_axis(shape) != vector_axis(value->shape()) + shape.size() - value->type.rank();
  });
}

void copy_with_padding(const Tiles& tiles, const Op& read, const Memory& buffer) {
  const Emitter& out = tiles.out;
  Box box(tiles, read.operands[0]);
  const Regs extents = tiles.extents_of(read.result());
  out.when(!box.covers(extents), [&] {
    tiles.each_vector(box.shape, extents, [&](const Regs& index, int64_t lanes) {
      tiles.store(buffer, index, out.splat(tiles.single(read.operands[1]), lanes));
    });
  });
  for (size_t axis = 0; axis < extents.size(); ++axis) box.ends[axis] = least(box.ends[axis], extents[axis]);
  out.when(box.inside, [&] { copy_box(tiles, buffer, box.memory, box.shape, box.begins, box.ends); });
}

void emit_read(Tiles& tiles, const Op& op) {
  const Emitter& out = tiles.out;
  const Value* result = op.result();
  Box box(tiles, op.operands[0]);
  const Regs extents = tiles.extents_of(result);
  const Reg covered = box.covers(extents), pad = tiles.single(op.operands[1]);
  if (is_single(result)) return tiles.set(result, out.load_if(covered, box.memory.address, result->dtype(), pad));

  // Read at once, a small tile can stay in registers, even across a loop.
  const bool is_held = tiles.fits_registers(box.shape);
  const auto set = [&](const Memory& memory) {
    tiles.set(result, memory);
    if (is_held) tiles.set(result, tiles.copy_of(result));
  };
  const bool stays = is_held || tiles.placement.can_read_in_place(op);
  if (stays && !is_held && is_only_repacked(tiles, result, box.memory.strides[0].known())) return;
  const Reg in_place = both(covered, out.truth(stays));
  const std::optional<int64_t> stride = box.memory.strides[vector_axis(box.shape)].known();
  if (in_place.known() == 1 && stride && (*stride == 0 || *stride == 1 || is_only_repeated(tiles.placement, result))) {
    box.memory.in_place = in_place;
    return set(box.memory);
  }
  const Reg direct = both(in_place, box.is_contiguous());
  const Memory buffer = tiles.allocate(result->dtype(), box.shape);
  out.when(!direct, [&] { copy_with_padding(tiles, op, buffer); });
  set(box.or_else(direct, buffer));
}

// Rows that are shorter than a vector may join into long ones.
void put(const Tiles& tiles, const Memory& to, const Value* value, const Regs& extents) {
  const Memory* from = tiles.find(value);
  const Shape& shape = value->shape();
  if (from == nullptr || tiles.is_small(shape) || shape[vector_axis(shape)] * 2 >= tiles.out.machine().lanes)
    return tiles.write(to, value, extents);
  copy_box(tiles, to, *from, shape, tiles.numbers(Shape(shape.size(), 0)), extents);
}

void emit_touch(const Tiles& tiles, const Op& op) {
  const Emitter& out = tiles.out;
  const Box box(tiles, op.operands[0]);
  if (box.shape.empty()) return out.prefetch(box.memory.address);
  const bool is_deferred = tiles.prefetches.value != nullptr && !tiles.fits_registers(box.shape);
  size_t axis = box.shape.size() - 1;
  while (axis > 0 && box.memory.strides[axis].known() != 1) --axis;
  if (box.memory.strides[axis].known() != 1) axis = vector_axis(box.shape);
  const int64_t together = (is_deferred ? PrefetchQueue::entry_bytes : 64) / bytes_of(box.memory.dtype);
  Regs parts = box.ends;
  parts[axis] = divide_up(parts[axis], together);
  std::swap(parts[axis], parts.back());
  const auto each_part = [&](const std::function<void(Reg)>& visit) {
    tiles.each_element(parts, [&](Regs index) {
      std::swap(index[axis], index.back());
      index[axis] = index[axis] * together;
      visit(tiles.address(box.memory, index));
    });
  };
  out.when(box.inside, [&] {
    if (is_deferred) PrefetchQueue(out, tiles.prefetches).add(each_part);
    else each_part([&](Reg address) { out.prefetch(address); });
  });
}

}  // namespace

void read_into(const Tiles& tiles, const Op& read, const Memory& buffer) {
  Box box(tiles, read.operands[0]);
  const Regs extents = tiles.extents_of(read.result());
  const Reg is_plain = both(box.covers(extents), box.is_contiguous());
  box.memory.strides.back() = tiles.out.number(1);
  const auto copy = [&](const Regs& index, int64_t lanes) {
    tiles.store(buffer, index, tiles.load(box.memory, box.shape, index, lanes));
  };
  tiles.out.when(
      is_plain, [&] { tiles.each_vector(box.shape, extents, copy); }, [&] { copy_with_padding(tiles, read, buffer); });
}

Memory destination(const Tiles& tiles, const Op& write, const Memory& buffer, const Shape& shape, const Regs& extents) {
  const Box box(tiles, write.operands[0]);
  // The window's shape is the tile's, but for axes of extent 1.
  Regs wanted = tiles.numbers(box.shape), strides = buffer.strides;
  for (size_t axis = 0, own = 0; axis < box.shape.size(); ++axis) {
    if (box.shape[axis] == 1) continue;
    while (shape[own] == 1) ++own;
    wanted[axis] = extents[own];
    strides[own++] = box.memory.strides[axis];
  }
  Memory chosen = buffer;
  chosen.is_stored = both(box.covers(wanted), box.is_contiguous());
  chosen.address = select(chosen.is_stored, box.memory.address, buffer.address);
  for (size_t axis = 0; axis < vector_axis(shape); ++axis)
    chosen.strides[axis] = select(chosen.is_stored, strides[axis], buffer.strides[axis]);
  return chosen;
}

void emit_write(Tiles& tiles, const Op& op, const std::function<void(const Memory&, const Regs&)>& fill) {
  const Emitter& out = tiles.out;
  const Value* value = op.operands[1];
  const Box box(tiles, op.operands[0]);
  const Regs extents = tiles.touched(Demand::of_window(op.operands[0]), box.shape);
  if (is_single(value))
    return out.when(box.covers(extents), [&] { out.store(box.memory.address, tiles.single(value), value->dtype()); });

  const Reg direct = both(box.covers(extents), box.is_contiguous());
  const Memory buffer = direct.known() == 1 ? box.memory : tiles.allocate(value->dtype(), box.shape);
  const Memory* made = tiles.find(value);
  out.when(made != nullptr && made->is_stored.value != nullptr ? both(box.inside, !made->is_stored) : box.inside, [&] {
    fill(box.or_else(direct, buffer), extents);
    out.when(!direct, [&] { copy_box(tiles, box.memory, buffer, box.shape, box.begins, box.ends); });
  });
}

void emit_access(Tiles& tiles, const Op& op) {
  if (op.code == Opcode::read) emit_read(tiles, op);
  else if (op.code == Opcode::write)
    emit_write(tiles, op, [&](const Memory& to, const Regs& extents) { put(tiles, to, op.operands[1], extents); });
  else if (op.code == Opcode::touch) emit_touch(tiles, op);
  else emit_scattered(tiles, op);
}

}  // namespace tegula::cpu
