// Reads and writes through windows. A thread moves up to 16 bytes at once wherever the strides, the alignment and the
// edges allow, which is decided as the kernel runs.

#include "backends/gpu/operands.hpp"
#include "backends/gpu/ops.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

// How many of a thread's elements one access can take.
int64_t run_of(const Box& box, const Layout& layout) {
  const Digit run = layout.run();
  int64_t length = vector_bytes / bytes_of(box.type);
  while (length > 1 && (run.size % length != 0 || box.shape[run.axis] % length != 0)) length /= 2;
  return length;
}

void in_runs(Tiles& tiles, const Box& box, const Layout& layout,
             const std::function<void(const Point&, int64_t)>& visit) {
  const auto each = [&](int64_t run) {
    tiles.each(layout, box.shape, [&](const Point& point) { visit(point, run); }, run);
  };
  const int64_t run = run_of(box, layout);
  const std::optional<Text> regular = run > 1 ? box.has_runs(layout.run().axis, run) : std::nullopt;
  if (regular) tiles.out.when(*regular, [&] { each(run); }, [&] { each(1); });
  else each(1);
}

}  // namespace

Box::Box(const Tiles& tiles, const Value* window)
    : area(tiles.areas.at(Window(window).memory)), type(window->dtype()), shape(window->shape()) {
  const Window parts(window);
  inside = tiles.single(parts.inside) == "1" ? "" : tiles.single(parts.inside);
  offset = tiles.single(parts.offset);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(shape[axis] == 1 ? "0" : tiles.single(parts.strides[axis]));
    begins.push_back(tiles.single(parts.begins[axis]));
    ends.push_back(tiles.single(parts.ends[axis]));
  }
}

Text Box::holds(const Point& point) const {
  Text condition = inside;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (begins[axis] != "0") condition = both(condition, fmt::format("{} >= (i32){}", point.index[axis], begins[axis]));
    if (known(ends[axis]) != shape[axis])
      condition = both(condition, fmt::format("{} < (i32){}", point.index[axis], ends[axis]));
  }
  return condition;
}

Text Box::at(const Point& point) const {
  Text sum = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    sum = plus(sum, times(point.index[axis], known(strides[axis]) > 1 || strides[axis].starts_with('(')
                                                 ? "(i64)" + strides[axis]
                                                 : strides[axis]));
  return fmt::format("{}[{}]", area.pointer, sum);
}

std::optional<Text> Box::has_runs(size_t axis, int64_t run) const {
  if (known(strides[axis]).value_or(1) != 1) return std::nullopt;
  Text bits = fmt::format("(u64)({} + {}) / {}", area.pointer, offset, bytes_of(type));
  for (size_t other = 0; other < shape.size(); ++other)
    for (const Text& number : other == axis ? Texts{begins[axis], ends[axis]} : Texts{strides[other]}) {
      if (known(number).value_or(0) % run != 0) return std::nullopt;
      if (!known(number)) bits += " | " + number;
    }
  return both(known(strides[axis]) ? "" : strides[axis] + " == 1", fmt::format("(({}) & {}) == 0", bits, run - 1));
}

Text read_element(Tiles& tiles, const Op& read, const Point& point) {
  if (is_slot(read.operands[0])) return tiles.out.let(read.result()->dtype(), landed_slot(tiles, read).at(point));
  const Box box(tiles, read.operands[0]);
  tiles.reads(box.area);
  const Text holds = box.holds(point);
  return tiles.out.let(
      box.type,
      holds.empty() ? box.at(point) : fmt::format("{} ? {} : {}", holds, box.at(point), tiles.single(read.operands[1])),
      read.result()->name);
}

Registers read_tile(Tiles& tiles, const Op& read, const Layout& layout) {
  Source& out = tiles.out;
  Registers tile = tiles.declare(read.result()->dtype(), layout, read.result()->name);
  if (is_slot(read.operands[0])) {
    const Operand slot = landed_slot(tiles, read);
    tiles.each(layout, slot.shape, [&](const Point& point) { out.line("{} = {};", tile.at(point), slot.at(point)); });
    return tile;
  }
  const Box box(tiles, read.operands[0]);
  const Text& pad = tiles.single(read.operands[1]);
  tiles.memories.order(box.area, false);
  in_runs(tiles, box, layout, [&](const Point& point, int64_t run) {
    const Text holds = box.holds(point);
    if (run == 1 && holds.empty()) return out.line("{} = {};", tile.at(point), box.at(point));
    if (run == 1) return out.line("{} = {} ? {} : {};", tile.at(point), holds, box.at(point), pad);
    const Text type = out.vector_type(box.type, run), vector = out.variable(type, "run");
    if (!holds.empty()) out.loop(run, true, [&](const Text& step) { out.line("{}.e[{}] = {};", vector, step, pad); });
    out.when(holds, [&] { out.line("{} = *({} const {}*)&{};", vector, box.area.space(), type, box.at(point)); });
    out.loop(run, true,
             [&](const Text& step) { out.line("{} = {}.e[{}];", tile.at(Tiles::along(point, step)), vector, step); });
  });
  return tile;
}

void emit_write(Tiles& tiles, const Op& write) {
  if (is_slot(write.operands[0])) return fill_slot(tiles, write);
  Source& out = tiles.out;
  const Value* value = write.operands[1];
  const Box box(tiles, write.operands[0]);
  const size_t axis = contiguous_axis(write.operands[0]).value_or(last_long_axis(box.shape));
  const Layout coalesced = tiles.blocked(box.shape, axis);
  Layout layout = tiles.own_layout(value).value_or(coalesced);
  // A tensor core leaves each row's 16-bit results in pieces of half a sector.
  const bool regroups = layout.run().size == 2 && size_of(box.type) < 4 && coalesced.run().size > 2;
  if (regroups) layout = coalesced;
  const Registers tile = regroups ? tiles.load(tiles.stage(value), value, layout) : tiles.in_layout(value, layout);
  tiles.memories.order(box.area, true);
  out.when(Tiles::owns(layout), [&] {
    in_runs(tiles, box, layout, [&](const Point& point, int64_t run) {
      out.when(box.holds(point), [&] {
        if (run == 1) return out.line("{} = {};", box.at(point), tile.at(point));
        const Text type = out.vector_type(box.type, run), vector = out.variable(type, "run");
        out.loop(run, true, [&](const Text& step) {
          out.line("{}.e[{}] = {};", vector, step, tile.at(Tiles::along(point, step)));
        });
        out.line("*({} {}*)&{} = {};", box.area.space(), type, box.at(point), vector);
      });
    });
  });
}

}  // namespace tegula::gpu
