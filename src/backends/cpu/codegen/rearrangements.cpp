// Broadcasts, reshapes, transposes and slices are strided views of their operand wherever that keeps loads contiguous.

#include <algorithm>

#include "backends/cpu/codegen/copies.hpp"
#include "backends/cpu/codegen/ops.hpp"
#include "backends/cpu/matmul/mma.hpp"

namespace tegula::cpu {
namespace {

using namespace ir;

void emit_concat(Tiles& tiles, const Op& op) {
  const Memory joined = tiles.allocate(op.result()->dtype(), op.result()->shape());
  const int64_t axis = op.attributes[0];
  Shape start(op.result()->type.rank(), 0);
  for (const Value* operand : op.operands) {
    Memory part = joined;
    part.address = tiles.address(joined, tiles.numbers(start));
    const Regs extents = tiles.numbers(operand->shape());
    if (is_single(operand) || part.strides[vector_axis(operand->shape())].known() == 1)
      tiles.write(part, operand, extents);
    else
      tiles.each_element(extents,
                         [&](const Regs& index) { tiles.store(part, index, tiles.evaluate(operand, index, 1)); });
    start[axis] += operand->shape()[axis];
  }
  tiles.set(op.result(), joined);
}

Memory regrouped(Tiles& tiles, const Op& reshape) {
  const Memory* source = tiles.find(reshape.operands[0]);
  const Memory dense = source != nullptr && source->whole ? *source : tiles.copy_of(reshape.operands[0]);
  return tiles.whole_buffer(dense.address, dense.dtype, reshape.result()->shape());
}

Memory unpacked(Tiles& tiles, const Op& unpack) {
  const Value* source = unpack.operands[0];
  const DType type = source->dtype();
  const Shape& shape = unpack.result()->shape();
  const int64_t group = rows_in_word(type), panel = source->shape()[2] / group;
  const Memory words = tiles.memory_of(source), rows = tiles.allocate(type, shape);
  const Emitter& out = tiles.out;
  tiles.each_element({out.number(shape[0]), tiles.extents_of(source)[1]}, [&](const Regs& outer) {
    tiles.each_element({out.number(panel)}, [&](const Regs& column) {
      const Reg element =
          tiles.load(words, source->shape(), {outer[0] / group, outer[1], column[0] * group + outer[0] % group}, 1);
      tiles.store(rows, {outer[0], outer[1] * panel + column[0]}, element);
    });
  });
  return rows;
}

Memory strided_view(const Tiles& tiles, const Op& op, const Memory& source) {
  const Shape &from = op.operands[0]->shape(), &shape = op.result()->shape();
  const std::optional<Shape> kept = kept_axes(op);
  Memory view = source;
  view.strides = tiles.numbers(Shape(shape.size(), 0));
  view.whole = source.whole && kept;
  if (op.code == Opcode::extract)
    view.address =
        tiles.address(source, tiles.numbers({op.attributes.begin(), op.attributes.begin() + std::ssize(from)}));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (kept) view.strides[axis] = source.strides[(*kept)[axis]];
    else if (op.code == Opcode::transpose) view.strides[axis] = source.strides[op.attributes[axis]];
    else if (op.code == Opcode::extract) view.strides[axis] = source.strides[axis] * op.attributes[from.size() + axis];
    else if (const size_t added = shape.size() - from.size(); axis >= added && from[axis - added] != 1)
      view.strides[axis] = source.strides[axis - added];
  }
  return view;
}

}  // namespace

void emit_rearrangement(Tiles& tiles, const Op& op) {
  if (op.code == Opcode::concat) return emit_concat(tiles, op);
  const Value *source = op.operands[0], *result = op.result();
  if (op.code == Opcode::unpack) {
    if (!only_joins_panels(tiles, op)) tiles.set(result, unpacked(tiles, op));
    return;
  }
  const bool in_order = kept_axes(op).has_value();
  if (is_single(source) && is_single(result)) return tiles.set(result, tiles.single(source));
  if (tiles.find(source) == nullptr && (is_single(source) || op.code == Opcode::broadcast || in_order)) {
    if (in_order && !tiles.placement.is_fused(result)) tiles.set(result, tiles.copy_of(result));
    return;
  }
  if (op.code == Opcode::reshape && !in_order) {
    if (!only_joins_panels(tiles, op)) tiles.set(result, regrouped(tiles, op));
    return;
  }
  const Memory view = strided_view(tiles, op, tiles.memory_of(source));
  const Shape& shape = result->shape();
  if (op.code != Opcode::transpose || view.strides[vector_axis(shape)].known() == 1) return tiles.set(result, view);
  const Memory buffer = tiles.allocate(result->dtype(), shape);
  copy_box(tiles, buffer, view, shape, tiles.numbers(Shape(shape.size(), 0)), tiles.numbers(shape));
  tiles.set(result, buffer);
}

}  // namespace tegula::cpu
