// Reads and writes through windows. A thread moves up to 16 bytes at once wherever the strides, the alignment and the
// edges allow. What cannot be proved of those is tested as the kernel runs.

#include <fmt/ranges.h>

#include "backends/gpu/codegen/halves.hpp"
#include "backends/gpu/codegen/ops.hpp"
#include "backends/gpu/matmul/operands.hpp"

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

// Writes `in_runs` for where the memory allows it, and `singly` for where it does not.
void either(Source& out, const Box& box, const Layout& layout, const std::function<void(int64_t)>& in_runs,
            const std::function<void()>& singly) {
  const int64_t run = run_of(box, layout);
  const std::optional<Text> regular = run > 1 ? box.has_runs(layout.run().axis, run) : std::nullopt;
  if (regular) out.when(*regular, [&] { in_runs(run); }, singly);
  else singly();
}

bool moves_in_pairs(const Tiles& tiles, const Box& box, const Layout& layout) {
  return size_of(box.type) == 2 && run_of(box, layout) > 1 && suits_pairs(tiles.out.dialect, layout);
}

// NVRTC often splits the assignment of a run into a store for each word.
Text whole_store(Source& out, int64_t words) {
  Text name = fmt::format("store_{}_words", words);
  out.define(name, fmt::format(R"(FUNCTION void {0}(void* to, const void* run) {{
  u32 w[4] = {{}};
  memcpy(w, run, 4 * {1});
  asm volatile("st.global.v{1}.b32 [%0], {{%1, %2{2}}};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
}}
)",
                               name, words, words == 4 ? ", %3, %4" : ""));
  return name;
}

// What a run is moved as: its elements, or the pairs of them in `pairs`.
struct Run {
  Run(Source& out, const Registers& tile, DType element, const Text& pairs, int64_t length)
      : array(pairs.empty() ? tile.array : pairs),
        together(pairs.empty() ? 1 : 2),
        count(length / together),
        type(out.vector_type(pairs.empty() ? element : u32, count)) {}

  Text at(const Point& first, const Text& step) const {
    return fmt::format("{}[({}) / {} + {}]", array, first.slot(), together, step);
  }

  Text array;
  int64_t together, count;
  Text type;
};

// The box as one thread sees it: from its own first element. Each of its other elements then lies a constant further
// on, which costs no instruction in an address, and is compared with an edge in one.
class OwnBox {
 public:
  OwnBox(Tiles& tiles, Box box, const Layout& layout) : box_(std::move(box)) {
    const Point first{tiles.first_index(layout, box_.shape.size())};
    box_.offset = tiles.out.let(i64, box_.offset_of(first), "first");
    for (size_t axis = 0; axis < box_.shape.size(); ++axis) {
      const auto move = [&](Text& edge) {
        edge = tiles.out.let(i32, fmt::format("(i32){} - ({})", edge, first.index[axis]), "edge");
      };
      if (box_.begins[axis] != "0") move(box_.begins[axis]);
      if (known(box_.ends[axis]) != box_.shape[axis]) move(box_.ends[axis]);
    }
  }

  Text holds(const Point& point) const { return box_.holds(from_first(point)); }
  Text at(const Point& point) const { return box_.at(from_first(point)); }

 private:
  static Point from_first(const Point& point) {
    Texts index(point.index.size(), "0");
    for (size_t place = 0; place < point.digits.size(); ++place) {
      const Digit& digit = point.layout->slots[place];
      index[digit.axis] = plus(index[digit.axis], times(point.digits[place], digit.step));
    }
    for (Text& each : index) each = known(each) ? each : '(' + each + ')';
    return {index};
  }

  Box box_;
};

}  // namespace

Box::Box(Tiles& tiles, const Value* window)
    : area(tiles.areas.at(Window(window).memory)), type(window->dtype()), shape(window->shape()) {
  const Window parts(window);
  inside = tiles.single(parts.inside) == "1" ? "" : tiles.single(parts.inside);
  offset = tiles.single(parts.offset);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(shape[axis] == 1 ? "0" : tiles.single(parts.strides[axis]));
    begins.push_back(tiles.single(parts.begins[axis]));
    ends.push_back(tiles.single(parts.ends[axis]));
  }
  for (const Value* number : std::span(window->op->operands).subspan(2))
    divisors_[tiles.single(number)] = tiles.facts(number).divisor;
  const Parameter* parameter = parameter_of(tiles.uses.module(), parts.memory);
  starts_aligned_ = parameter != nullptr ? parameter->aligned : parts.memory->is(Opcode::scratch);
}

int64_t Box::divisor_of(const Text& number) const { return known(number) ? *known(number) : divisors_.at(number); }

Text Box::holds(const Point& point) const {
  Text condition = inside;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (begins[axis] != "0") condition = both(condition, fmt::format("{} >= (i32){}", point.index[axis], begins[axis]));
    if (known(ends[axis]) != shape[axis])
      condition = both(condition, fmt::format("{} < (i32){}", point.index[axis], ends[axis]));
  }
  return condition;
}

Text Box::at(const Point& point) const { return fmt::format("{}[{}]", area.pointer, offset_of(point)); }

Text Box::offset_of(const Point& point) const {
  Text sum = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    sum = plus(sum, times(point.index[axis], known(strides[axis]) > 1 || strides[axis].starts_with('(')
                                                 ? "(i64)" + strides[axis]
                                                 : strides[axis]));
  return sum;
}

std::optional<Text> Box::runs_with(size_t axis, int64_t run, const Text& end) const {
  if (known(strides[axis]).value_or(1) != 1) return std::nullopt;
  Texts unproved;
  if (!starts_aligned_ || divisor_of(offset) % run != 0)
    unproved.push_back(fmt::format("(u64)({} + {}) / {}", area.pointer, offset, bytes_of(type)));
  for (size_t other = 0; other < shape.size(); ++other)
    for (const Text& number : other == axis ? Texts{begins[axis], end} : Texts{strides[other]}) {
      if (divisor_of(number) % run == 0) continue;
      if (known(number)) return std::nullopt;
      unproved.push_back(number);
    }
  return both(known(strides[axis]) ? "" : strides[axis] + " == 1",
              unproved.empty() ? "" : fmt::format("(({}) & {}) == 0", fmt::join(unproved, " | "), run - 1));
}

Text read_element(Tiles& tiles, const Op& read, const Point& point) {
  tiles.reads(tiles.areas.at(memory_of(read.operands[0])));
  if (is_slot(read.operands[0]))
    return tiles.out.let(read.result()->dtype(), slot_at(tiles, read.operands[0]).at(point));
  const Box box(tiles, read.operands[0]);
  const Text holds = box.holds(point);
  return tiles.out.let(
      box.type,
      holds.empty() ? box.at(point) : fmt::format("{} ? {} : {}", holds, box.at(point), tiles.single(read.operands[1])),
      read.result()->name);
}

Registers read_tile(Tiles& tiles, const Op& read, const Layout& wanted) {
  Source& out = tiles.out;
  Registers result = tiles.declare(read.result()->dtype(), wanted, read.result()->name);
  if (is_slot(read.operands[0])) {
    tiles.each(wanted, read.result()->shape(),
               [&](const Point& point) { out.line("{} = {};", result.at(point), read_element(tiles, read, point)); });
    return result;
  }
  const Box box(tiles, read.operands[0]);
  const Text& pad = tiles.single(read.operands[1]);
  const Text pairs = moves_in_pairs(tiles, box, wanted) ? declare_pairs(out, wanted) : "";
  const Layout layout = pairs.empty() ? wanted : widened(wanted).value_or(wanted);
  const Registers tile = {result.array, layout};
  const OwnBox own(tiles, box, layout);
  // Places past the edge get a value too, since arithmetic does not skip them.
  if (!layout.fits(box.shape))
    out.loop(layout.slot_count() / (pairs.empty() ? 1 : 2), layout.slot_count() <= most_slots,
             [&](const Text& slot) { out.line("{}[{}] = 0;", pairs.empty() ? tile.array : pairs, slot); });
  const auto in_runs = [&](int64_t length) {
    const Run run(out, tile, box.type, pairs, length);
    const auto load = [&](const Point& point) {
      const Text holds = own.holds(point), vector = out.variable(run.type, "run");
      if (!holds.empty())
        out.loop(run.count, true, [&](const Text& step) {
          out.line("{}.e[{}] = {};", vector, step, pairs.empty() ? pad : fmt::format("(u16){} * 0x10001U", pad));
        });
      out.when(holds, [&] { out.line("{} = *({} const {}*)&{};", vector, box.area.space(), run.type, own.at(point)); });
      out.loop(run.count, true,
               [&](const Text& step) { out.line("{} = {}.e[{}];", run.at(point, step), vector, step); });
    };
    tiles.each(layout, box.shape, load, length);
  };
  const auto singly = [&] {
    tiles.each(layout, box.shape, [&](const Point& point) {
      const Text holds = own.holds(point);
      out.line("{} = {};", tile.at(point),
               holds.empty() ? own.at(point) : fmt::format("{} ? {} : {}", holds, own.at(point), pad));
    });
    if (!pairs.empty()) pack(out, tile, pairs);
  };
  out.accessing({{box.area, false}}, [&] { either(out, box, layout, in_runs, singly); });
  if (!pairs.empty()) unpack(out, layout == wanted ? pairs : narrow(out, pairs, wanted), result, box.type);
  return result;
}

void emit_write(Tiles& tiles, const Op& write) {
  if (is_slot(write.operands[0])) return fill_slot(tiles, write);
  Source& out = tiles.out;
  const Value* value = write.operands[1];
  const Box box(tiles, write.operands[0]);
  const size_t axis = contiguous_axis(write.operands[0]).value_or(last_long_axis(box.shape));
  Registers tile = tiles.in_layout(value, tiles.own_layout(value).value_or(tiles.blocked(box.shape, axis)));
  Text pairs;
  if (moves_in_pairs(tiles, box, tile.layout)) {
    pack(out, tile, pairs = declare_pairs(out, tile.layout));
    const std::optional<Layout> wide = widened(tile.layout);
    if (wide) pairs = widen(out, pairs, tile.layout);
    tile = tiles.declare(box.type, wide.value_or(tile.layout), value->name);
  }
  const OwnBox own(tiles, box, tile.layout);
  // If only the far edge may cut a run, as in padded rows of an odd length, all the other runs are still stored whole.
  const int64_t longest = run_of(box, tile.layout);
  const size_t along = tile.layout.run().axis;
  const bool is_cut = longest > 1 && box.has_aligned_runs(along, longest) == "" && box.begins[along] == "0" &&
                      !box.ends_between_runs(along, longest);
  const auto in_runs = [&](int64_t length) {
    const Run run(out, tile, box.type, pairs, length);
    const auto store = [&](const Point& point) {
      out.when(own.holds(Tiles::along(point, std::to_string(is_cut ? length - 1 : 0))), [&] {
        const Text vector = out.variable(run.type, "run");
        out.loop(run.count, true,
                 [&](const Text& step) { out.line("{}.e[{}] = {};", vector, step, run.at(point, step)); });
        if (out.dialect.is_cuda() && !box.area.is_shared && length * bytes_of(box.type) >= 8)
          out.line("{}(&{}, &{});", whole_store(out, length * bytes_of(box.type) / 4), own.at(point), vector);
        else out.line("*({} {}*)&{} = {};", box.area.space(), run.type, own.at(point), vector);
      });
    };
    tiles.each(tile.layout, box.shape, store, length);
  };
  const auto singly = [&] {
    if (!pairs.empty()) unpack(out, pairs, tile, box.type);
    tiles.each(tile.layout, box.shape, [&](const Point& point) {
      out.when(own.holds(point), [&] { out.line("{} = {};", own.at(point), tile.at(point)); });
    });
  };
  const auto store_cut_run = [&](const Point& first) {
    const Text is_whole = own.holds(Tiles::along(first, std::to_string(longest - 1)));
    out.when(fmt::format("{} && !({})", own.holds(first), is_whole), [&] {
      out.loop(longest - 1, true, [&](const Text& step) {
        const Point point = Tiles::along(first, step);
        out.when(own.holds(point), [&] { out.line("{} = {};", own.at(point), tile.at(point)); });
      });
    });
  };
  const auto store_all = [&] {
    if (!is_cut) return either(out, box, tile.layout, in_runs, singly);
    in_runs(longest);
    out.when(fmt::format("{} % {} != 0", box.ends[along], longest), [&] {
      if (!pairs.empty()) unpack(out, pairs, tile, box.type);
      tiles.each(tile.layout, box.shape, store_cut_run, longest);
    });
  };
  out.accessing({{box.area, true}}, [&] { out.when(Tiles::owns(tile.layout), store_all); });
}

// Into the second-level cache, a line at a time.
void emit_touch(Tiles& tiles, const Op& touch) {
  constexpr int64_t line_bytes = 128;
  const Value* window = touch.operands[0];
  const std::optional<size_t> axis = contiguous_axis(window);
  if (!tiles.out.dialect.is_cuda() || !axis || parameter_of(tiles.uses.module(), Window(window).memory) == nullptr)
    return;
  const Box box(tiles, window);
  const int64_t step = line_bytes / bytes_of(box.type);
  Shape lines = box.shape;
  lines[*axis] = ceil_div(lines[*axis], step);
  tiles.each(Layout::blocked(lines, tiles.team.threads, 1, *axis), lines, [&](Point point) {
    point.index[*axis] = times(point.index[*axis], step);
    tiles.out.when(box.holds(point),
                   [&] { tiles.out.line(R"(asm volatile("prefetch.global.L2 [%0];" ::"l"(&{}));)", box.at(point)); });
  });
}

}  // namespace tegula::gpu
