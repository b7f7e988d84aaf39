// Each thread combines its own elements. A warp then shuffles, and the rest goes through shared memory, so that all the
// threads along the axis end with the result.

#include <bit>

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/ops.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

// Each round through memory joins up to 2^3 threads.
constexpr int bits_in_a_round = 3;

struct Part {
  Text array;
  DType type;
};

// Writes the code that joins `theirs` into the variables `own`.
using Join = std::function<void(const Texts& own, const Texts& theirs)>;

// Joins the threads whose numbers differ only in `bits`.
void join_threads(Tiles& tiles, const std::vector<Part>& parts, int64_t slots, uint64_t bits, const Join& join) {
  Source& out = tiles.out;
  const auto each_part = [&](const auto& make) {
    Texts texts;
    for (size_t index = 0; index < parts.size(); ++index) texts.push_back(make(parts[index], index));
    return texts;
  };
  const auto own = [&](const Text& slot) {
    return each_part([&](const Part& part, size_t /*index*/) { return fmt::format("{}[{}]", part.array, slot); });
  };
  for (uint64_t bit = 1; out.dialect.is_cuda() && bit < warp_size; bit *= 2) {
    if ((bits & bit) == 0) continue;
    bits -= bit;
    out.loop(slots, true, [&](const Text& slot) {
      join(own(slot), each_part([&](const Part& part, size_t /*index*/) {
             return out.let(part.type, fmt::format("__shfl_xor_sync(~0U, {}[{}], {})", part.array, slot, bit), "other");
           }));
    });
  }
  while (bits != 0) {
    uint64_t round = 0;
    for (int taken = 0; taken < bits_in_a_round && bits != 0; ++taken, bits &= bits - 1) round |= bits & -bits;
    std::vector<Staged> rooms;
    Accesses reads;
    for (const Part& part : parts) {
      const Staged& room = rooms.emplace_back(tiles.make_room(part.type, {slots, tiles.team.threads}));
      reads.push_back({room.area, false});
      out.accessing({{room.area, true}}, [&] {
        out.loop(slots, true,
                 [&](const Text& slot) { out.line("{} = {}[{}];", room.at({{slot, "thread"}}), part.array, slot); });
      });
    }
    const auto join_slot = [&](const Text& slot) {
      uint64_t other = 0;
      do {
        const Texts theirs = each_part([&](const Part& /*part*/, size_t index) {
          return rooms[index].at({{slot, fmt::format("(thread & ~{} | {})", round, other)}});
        });
        if (other != 0) join(own(slot), theirs);
        for (size_t index = 0; other == 0 && index < parts.size(); ++index)
          out.line("{} = {};", own(slot)[index], theirs[index]);
        other = (other - round) & round;
      } while (other != 0);
    };
    out.accessing(reads, [&] { out.loop(slots, true, join_slot); });
  }
}

// Each row is summed in order by one thread.
void emit_prefix_sum(Tiles& tiles, const Op& op) {
  Source& out = tiles.out;
  const Value* source = op.operands[0];
  const int64_t axis = op.attributes[0];
  const DType type = source->dtype();
  const Staged terms = tiles.make_room(type, source->shape());
  tiles.store(source, terms.area, [&](const Point& point) { return terms.at(point); });
  Shape rows = source->shape();
  rows[axis] = 1;
  const Layout layout = tiles.blocked(rows, last_long_axis(rows));
  const auto sum_row = [&](Point point) {
    const Text total = out.variable(name_of(type), "total");
    out.line("{} = 0;", total);
    out.loop(source->shape()[axis], false, [&](const Text& position) {
      point.index[axis] = position;
      out.line("{} = {} = {};", terms.at(point), total, arithmetic(Opcode::add, type, {total, terms.at(point)}));
    });
  };
  out.accessing({{terms.area, true}},
                [&] { out.when(Tiles::owns(layout), [&] { tiles.each(layout, rows, sum_row); }); });
  tiles.set(op.result(), tiles.load(terms, op.result(), tiles.layout_of(op.result())));
}

}  // namespace

Shape axes_after_reducing(const Op& op) {
  Shape axes;
  for (int64_t axis = 0; axis < std::ssize(op.operands[0]->shape()); ++axis)
    axes.push_back(axis == op.attributes[0] ? no_axis : axis < op.attributes[0] ? axis : axis - 1);
  return axes;
}

void emit_reduction(Tiles& tiles, const Op& op) {
  if (op.code == Opcode::prefix_sum) return emit_prefix_sum(tiles, op);
  Source& out = tiles.out;
  const Value *source = op.operands[0], *result = op.result();
  const DType type = source->dtype();
  const Opcode code = op.code == Opcode::reduce_sum   ? Opcode::add
                      : op.code == Opcode::reduce_min ? Opcode::min
                                                      : Opcode::max;
  // A single result must reach the threads past the edge of the other axes too.
  const Shape axes = is_single(result) ? Shape(source->type.rank(), no_axis) : axes_after_reducing(op);
  const Layout layout = tiles.layout_of(source), reduced = layout.moved(axes);
  const bool finds_index = op.code == Opcode::argmax;
  std::vector<Part> parts = {{tiles.declare(type, reduced, result->name).array, type}};
  if (finds_index) parts.push_back({tiles.declare(i64, reduced, result->name).array, i64});
  const Join join = [&](const Texts& own, const Texts& theirs) {
    if (!finds_index) return out.line("{} = {};", own[0], arithmetic(code, type, {own[0], theirs[0]}));
    out.when(fmt::format("{0} > {1} || ({0} != {0} && {1} == {1}) || (({0} == {1} || {0} != {0}) && {2} < {3})",
                         theirs[0], own[0], theirs[1], own[1]),
             [&] { out.line("{} = {}, {} = {};", own[0], theirs[0], own[1], theirs[1]); });
  };

  out.loop(reduced.slot_count(), true, [&](const Text& slot) {
    const Word identity = code == Opcode::add ? 0 : code == Opcode::min ? highest(type) : lowest(type);
    out.line("{}[{}] = {};", parts[0].array, slot, literal(identity, type));
    if (finds_index) out.line("{}[{}] = {};", parts[1].array, slot, max_tile_elements);
  });
  tiles.each(layout, source->shape(), [&](const Point& point) {
    const Text slot = point.moved(axes, result->type.rank()).slot();
    join({fmt::format("{}[{}]", parts[0].array, slot), fmt::format("{}[{}]", parts.back().array, slot)},
         {tiles.element(source, point), point.index[op.attributes[0]]});
  });
  uint64_t bits = 0, weight = 1;
  for (const Digit& digit : layout.threads) {
    if (digit.axis != no_axis && axes[digit.axis] == no_axis) bits |= (digit.size - 1) * weight;
    weight *= digit.size;
  }
  join_threads(tiles, parts, reduced.slot_count(), bits, join);
  tiles.set(result, Registers{parts.back().array, reduced});
}

Text in_any_thread(Tiles& tiles, const Text& flag) {
  join_threads(tiles, {{flag, boolean}}, 1, tiles.team.threads - 1,
               [&](const Texts& own, const Texts& theirs) { tiles.out.line("{} |= {};", own[0], theirs[0]); });
  return flag + "[0]";
}

}  // namespace tegula::gpu
