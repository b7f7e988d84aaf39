// Gathers, scatters and atomics. The threads work side by side, unless the order of a tile's own elements would show.

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/ops.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

// Gives the old value. What the hardware lacks is a loop that swaps the word around the element.
Text update_atomically(Source& out, const Op& op, const Area& area, const Text& offset, const Text& value) {
  const DType type = op.result()->dtype(), word = size_of(type) == 8 ? u64 : u32, wide = is_half(type) ? f32 : type;
  const Opcode code = combiner_of(op).value();
  if (code == Opcode::add && (type == i32 || type == u32 || (type == f32 && out.dialect.is_cuda())))
    return out.let(type, fmt::format("add_atomically({} + {}, {})", area.pointer, offset, value), "old");
  const Text address = fmt::format("({} + {})", area.pointer, offset);
  const Text shift = size_of(type) < 4 ? out.let(u32, fmt::format("(u64){} % 4 * 8", address), "shift") : "0";
  const Text pointer = fmt::format("{} {}*", area.space(), word);
  const Text at =
      out.let(pointer, fmt::format("({})(({} u8*){} - {} / 8)", pointer, area.space(), address, shift), "word");
  const Text seen = out.variable(name_of(word), "seen");
  Text old = out.variable(name_of(type), "old");
  out.line("{} = compare_swap_{}({}, ({})0, ({})0);", seen, word, at, word, word);
  out.block("for (;;)", [&] {
    const Text before = out.let(word, seen, "before");
    out.line("{} = {};", old, from_bits(fmt::format("{} >> {}", before, shift), type));
    const Text next = out.let(wide, arithmetic(code, wide, {cast(old, type, wide), cast(value, type, wide)}), "next");
    out.line("{} = compare_swap_{}({}, {}, {} ^ ({})({} ^ {}) << {});", seen, word, at, before, before, word,
             bits_of(old, type), bits_of(cast(next, wide, type), type), shift);
    out.line("if ({} == {}) break;", seen, before);
  });
  return old;
}

class Scatterer {
 public:
  Scatterer(Tiles& tiles, const Op& op)
      : tiles_(tiles),
        out_(tiles.out),
        op_(op),
        area_(tiles.areas.at(memory_of(op.operands[0]))),
        shape_(op.operands[1]->shape()),
        layout_(tiles.own_layout(op.operands[3]).value_or(tiles.layout_of(op.operands[1]))) {}

  void read() const {
    const Registers offsets = held(1), mask = held(2);
    const Registers tile = tiles_.declare(op_.result()->dtype(), layout_, op_.result()->name);
    tiles_.each(layout_, shape_, [&](const Point& point) {
      tiles_.reads(area_);
      out_.line("{} = {} ? {}[{}] : {};", tile.at(point), mask.at(point), area_.pointer, offsets.at(point),
                tiles_.single(op_.operands[3]));
    });
    tiles_.set(op_.result(), tile);
  }

  // Of duplicates the last must win. Reading the elements back shows whether there were any that matter.
  void write() const {
    const auto store = [&](const Text& offset, const Text& value) {
      out_.line("{}[{}] = {};", area_.pointer, offset, value);
    };
    side_by_side(true, store);
    if (is_single(op_.operands[3]) ||
        (tiles_.team.threads == 1 && layout_ == tiles_.blocked(shape_, last_long_axis(shape_))))
      return;
    const Text lost = out_.variable("boolean", "lost", 1);
    const DType type = op_.operands[3]->dtype();
    out_.line("{}[0] = 0;", lost);
    side_by_side(false, [&](const Text& offset, const Text& value) {
      out_.line("{}[0] |= {} != {};", lost, bits_of(fmt::format("{}[{}]", area_.pointer, offset), type),
                bits_of(value, type));
    });
    const Text is_lost = in_any_thread(tiles_, lost);
    out_.when_all(is_lost, [&] {
      tiles_.in_region([&] {
        in_order([&](const Text& offset, const Text& value, const Point& /*point*/) { store(offset, value); });
      });
    });
  }

  void update() const {
    const Value* result = op_.result();
    if (tiles_.uses.users_of(result).empty())
      return side_by_side(
          true, [&](const Text& offset, const Text& value) { update_atomically(out_, op_, area_, offset, value); });
    const Staged olds = tiles_.make_room(result->dtype(), shape_);
    in_order(
        [&](const Text& offset, const Text& value, const Point& point) {
          out_.line("{} = {};", olds.at(point), update_atomically(out_, op_, area_, offset, value));
        },
        &olds);
    tiles_.set(result, tiles_.load(olds, result, layout_));
  }

 private:
  Registers held(size_t operand) const { return tiles_.in_layout(op_.operands[operand], layout_); }

  void side_by_side(bool writes, const std::function<void(const Text&, const Text&)>& visit) const {
    const Registers offsets = held(1), mask = held(2), values = held(3);
    const auto visit_own = [&](const Point& point) {
      out_.when(mask.at(point), [&] { visit(offsets.at(point), values.at(point)); });
    };
    out_.accessing({{area_, writes}},
                   [&] { out_.when(Tiles::owns(layout_), [&] { tiles_.each(layout_, shape_, visit_own); }); });
  }

  void in_order(const std::function<void(const Text&, const Text&, const Point&)>& visit,
                const Staged* results = nullptr) const {
    const Staged offsets = tiles_.stage(op_.operands[1]), mask = tiles_.stage(op_.operands[2]),
                 values = tiles_.stage(op_.operands[3]);
    Accesses accesses = {{offsets.area, false}, {mask.area, false}, {values.area, false}, {area_, true}};
    if (results != nullptr) accesses.push_back({results->area, true});
    const auto visit_next = [&](const Point& point) {
      if (results != nullptr) out_.line("{} = 0;", results->at(point));
      out_.when(mask.at(point), [&] { visit(offsets.at(point), values.at(point), point); });
    };
    out_.accessing(accesses,
                   [&] { out_.when(tiles_.is_first_thread(), [&] { tiles_.each_in_order(shape_, visit_next); }); });
  }

  Tiles& tiles_;
  Source& out_;
  const Op& op_;
  Area area_;
  Shape shape_;
  Layout layout_;
};

}  // namespace

void emit_scattered(Tiles& tiles, const Op& op) {
  const Scatterer scatterer(tiles, op);
  if (op.code == Opcode::read_at) scatterer.read();
  else if (op.code == Opcode::write_at) scatterer.write();
  else scatterer.update();
}

}  // namespace tegula::gpu
