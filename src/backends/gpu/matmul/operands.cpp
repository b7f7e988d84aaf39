#include "backends/gpu/matmul/operands.hpp"

#include "backends/gpu/codegen/ops.hpp"
#include "backends/gpu/matmul/tma.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

int64_t rows_of(const Shape& shape) { return element_count(shape) / shape.back(); }
}  // namespace

int64_t covered_extent(int64_t extent) {
  constexpr int64_t of_warp = 16, of_warpgroup = 64;
  return extent > of_warpgroup ? round_up(extent, of_warpgroup) : power_of_two(std::max(extent, of_warp));
}

int64_t Operand::panel_stride() const {
  return covered_extent(runs_down ? shape.back() : rows_of(shape)) * panel_bytes;
}

int64_t Operand::bytes() const {
  return ceil_div(covered_extent(runs_down ? rows_of(shape) : shape.back()) * bytes_of(type), panel_bytes) *
         panel_stride();
}

Text Operand::offset(const Text& row, const Text& column) const {
  const int64_t size = bytes_of(type), width = panel_bytes / size;
  return fmt::format("(u32)({1}) / {2} * {3} + ({0}) * {2} + ((u32)({1}) % {2} ^ (u32)({0}) % 8 * {4})",
                     runs_down ? column : row, runs_down ? row : column, width, panel_stride() / size,
                     vector_bytes / size);
}

Text Operand::at(const Point& point) const {
  Shape strides = row_major_strides(std::span(shape).first(shape.size() - 1));
  strides.push_back(0);
  return fmt::format("{}[{}]", pointer, offset(point.offset(strides), point.index.back()));
}

int64_t most_operand_bytes(const Type& tile) {
  return std::max(Operand{"", tile.dtype, tile.shape, false}.bytes(),
                  Operand{"", tile.dtype, tile.shape, true}.bytes());
}

bool is_slot(const Value* value) {
  const Value* memory = value->is(Opcode::window) ? Window(value).memory : value;
  return memory->is(Opcode::scratch) && memory->op->text == slots_label;
}

// A slot lies the way that its source does.
Operand first_slot(const Tiles& tiles, const Value* scratch) {
  Operand slot{"", scratch->dtype(), {scratch->shape().begin() + 1, scratch->shape().end()}, false};
  for (const Op* user : tiles.uses.users_of(scratch)) {
    if (user->code == Opcode::fetch) slot.runs_down = TmaLoad(*user).runs_down;
    if (user->code != Opcode::window) continue;
    for (const Op* access : tiles.uses.users_of(user->result()))
      if (access->code == Opcode::write)
        slot.runs_down = slot.shape.size() == 2 && contiguous_axis(access->operands[1]) == 0;
  }
  return slot;
}

void fill(Tiles& tiles, const Operand& operand, const Registers& tile) {
  Source& out = tiles.out;
  const Digit first = tile.layout.run();
  const int64_t axis = operand.runs_down ? 0 : std::ssize(operand.shape) - 1;
  int64_t run = first.axis == axis ? vector_bytes / bytes_of(operand.type) : 1;
  while (run > 1 && (first.size % run != 0 || operand.shape[axis] % run != 0)) run /= 2;
  const auto store = [&](const Point& point) {
    const Text type = out.vector_type(operand.type, run), vector = out.variable(type, "run");
    out.loop(run, true,
             [&](const Text& step) { out.line("{}.e[{}] = {};", vector, step, tile.at(Tiles::along(point, step))); });
    out.line("*({}*)&{} = {};", type, operand.at(point), vector);
  };
  out.when(Tiles::owns(tile.layout), [&] { tiles.each(tile.layout, operand.shape, store, run); });
}

void fill_slot(Tiles& tiles, const Op& write) {
  Source& out = tiles.out;
  const Operand slot = slot_at(tiles, write.operands[0]);
  const Value* tile = write.operands[1];
  const size_t axis = slot.runs_down ? 0 : slot.shape.size() - 1;
  const int64_t run = vector_bytes / bytes_of(slot.type);
  Shape pieces = slot.shape;
  pieces[axis] = ceil_div(pieces[axis], run);
  const Layout layout = Layout::blocked(pieces, tiles.team.threads, 1, axis);
  Statement start{.kind = Statement::Kind::copy, .accesses = {{tiles.areas.at(memory_of(write.operands[0])), true}}};
  if (!tile->is(Opcode::read) || tiles.find(tile) != nullptr) {
    const Registers registers = tiles.in_layout(tile, tiles.layout_of(tile));
    return out.add(start, [&] { fill(tiles, slot, registers); });
  }

  const Box box(tiles, tile->op->operands[0]);
  const auto each_piece = [&](const Tiles::Visit& visit) {
    tiles.each(layout, pieces, [&](Point point) {
      point.index[axis] = out.let(i32, times(point.index[axis], run), "at");
      visit(point);
    });
  };
  const auto copy = [&](const Point& point) {
    const Text holds = box.holds(point);
    const Text bytes = box.ends_between_runs(axis, run) ? std::to_string(vector_bytes)
                                                        : fmt::format("min((i32){} - {}, {}) * {}", box.ends[axis],
                                                                      point.index[axis], run, bytes_of(slot.type));
    out.line("start_copy(&{}, &{}, {} ? {} : 0);", slot.at(point), box.at(point), holds.empty() ? "true" : holds,
             bytes);
  };
  const auto move = [&](Point point) {
    out.line("#pragma unroll 1");
    out.loop(run, false, [&](const Text& step) {
      point.index[axis] = out.let(i32, plus(point.index[axis], step), "at");
      const Text holds = both(box.holds(point), fmt::format("{} < {}", point.index[axis], slot.shape[axis]));
      out.line("{} = {} ? {} : {};", slot.at(point), holds, box.at(point), tiles.single(tile->op->operands[1]));
    });
  };
  const bool may_copy = !box.area.is_shared && uniform_constant(tile->op->operands[1]) == 0;
  const std::optional<Text> regular = may_copy ? box.has_aligned_runs(axis, run) : std::nullopt;
  start.accesses.push_back({box.area, false});
  out.add(start, [&] {
    out.when(Tiles::owns(layout), [&] {
      if (regular) out.when(*regular, [&] { each_piece(copy); }, [&] { each_piece(move); });
      else each_piece(move);
    });
  });
}

Operand slot_at(const Tiles& tiles, const Value* window) {
  const Value* scratch = Window(window).memory;
  Operand slot = first_slot(tiles, scratch);
  const Text turn = tiles.ring_of.contains(scratch)
                        ? tiles.rings[tiles.ring_of.at(scratch)].turn
                        : fmt::format("(u32){} / {}", tiles.single(Window(window).offset), element_count(slot.shape));
  slot.pointer =
      fmt::format("({} + {} * {})", tiles.areas.at(scratch).pointer, turn, slot.bytes() / bytes_of(slot.type));
  slot.start = fmt::format("({} + {} * {})", tiles.areas.at(scratch).begin, turn, slot.bytes());
  return slot;
}

}  // namespace tegula::gpu
