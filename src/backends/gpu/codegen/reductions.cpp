// Each thread combines its own elements. A warp then shuffles, and the rest goes through shared memory, so that all the
// threads along the axis end with the result.
//
// Threads that hold many results each, as in sums down the columns of a tile, would all join every one of them. They
// put their partial results in shared memory instead, and share out the work of joining them.

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/ops.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

// Each round through memory joins up to 2^3 threads.
constexpr int bits_in_a_round = 3;
// Of a thread's partial results.
constexpr int64_t fewest_shared_out = 4, most_shared_out = 16;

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

// A single result must reach the threads past the edge of the other axes too.
Shape axes_after_reducing(const Op& op) {
  if (is_single(op.result())) return Shape(op.operands[0]->type.rank(), no_axis);
  Shape axes;
  for (int64_t axis = 0; axis < std::ssize(op.operands[0]->shape()); ++axis)
    axes.push_back(axis == op.attributes[0] ? no_axis : axis < op.attributes[0] ? axis : axis - 1);
  return axes;
}

// How a reduction's partial results lie over the threads.
struct Partials {
  Partials(Tiles& tiles, const Op& op)
      : axes(axes_after_reducing(op)),
        source(tiles.layout_of(op.operands[0])),
        layout(source.moved(axes)),
        apart(source) {
    uint64_t weight = 1;
    for (Digit& digit : apart.threads) {
      if (digit.axis != no_axis && axes[digit.axis] == no_axis) {
        bits |= (digit.size - 1) * weight;
        digit.step = std::exchange(count, count * digit.size);
      }
      weight *= digit.size;
    }
    std::erase_if(apart.slots, [&](const Digit& digit) { return axes[digit.axis] == no_axis; });
    are_shared_out = op.code != Opcode::argmax && bits >= warp_size && layout.slot_count() >= fewest_shared_out &&
                     layout.slot_count() <= most_shared_out;
  }

  Shape axes;
  Layout source, layout;
  Layout apart;       // of a tile that has the `count` partial results of each result along the reduced axis
  uint64_t bits = 0;  // in which the threads that share a result differ
  int64_t count = 1;
  bool are_shared_out = false;
};

// The first threads of the layout, which lie in one warp, join one result.
int64_t threads_for_each(const Tiles& tiles, const Op& op, const Partials& partials) {
  const int64_t spare = tiles.team.threads / power_of_two(element_count(op.result()->shape()));
  return std::clamp<int64_t>(spare, 1, std::min(partials.count, warp_size));
}

Registers share_out(Tiles& tiles, const Op& op, const Partials& partials, const Text& array, const Join& join) {
  Source& out = tiles.out;
  const int64_t axis = op.attributes[0], together = threads_for_each(tiles, op, partials);
  const DType type = op.result()->dtype();
  Shape shape = op.operands[0]->shape();
  shape[axis] = partials.count;
  const Staged room = tiles.make_room(type, shape);
  out.accessing({{room.area, true}}, [&] {
    out.when(Tiles::owns(partials.apart), [&] {
      tiles.each(partials.apart, shape,
                 [&](const Point& point) { out.line("{} = {}[{}];", room.at(point), array, point.slot()); });
    });
  });
  const Registers joined = tiles.declare(type, reduction_layout(tiles, op), op.result()->name);
  out.loop(joined.layout.slot_count(), true, [&](const Text& slot) { out.line("{}[{}] = 0;", joined.array, slot); });
  tiles.each(joined.layout, op.result()->shape(), [&](const Point& point) {
    tiles.reads(room.area);
    const auto partial = [&](const Text& turn) {
      Texts index = point.index;
      index.insert(index.begin() + axis, fmt::format("({} * {} + thread % {})", turn, together, together));
      return room.at({index});
    };
    out.line("{} = {};", joined.at(point), partial("0"));
    if (partials.count > together)
      out.loop(partials.count / together - 1, true,
               [&](const Text& turn) { join({joined.at(point)}, {partial(fmt::format("({} + 1)", turn))}); });
  });
  join_threads(tiles, {{joined.array, type}}, joined.layout.slot_count(), together - 1, join);
  return joined;
}

// No load can move up past the barriers of a reduction. So the reads that stand before it, and are still to be made,
// are made now, as far as there are registers for them. Their users will most likely lay them out as its operand is.
void start_later_reads(Tiles& tiles, const Op& reduction, const Layout& layout) {
  constexpr int64_t most_bytes = 256;
  const Shape& shape = reduction.operands[0]->shape();
  int64_t bytes = 0;
  for (const auto& op : reduction.block->ops) {
    if (op.get() == &reduction) return;
    if (op->code != Opcode::read || is_single(op->result()) || op->result()->type.rank() != shape.size() ||
        tiles.find(op->result()) != nullptr ||
        parameter_of(tiles.uses.module(), memory_of(op->operands[0])) == nullptr ||
        !tiles.uses.is_needed_after(op->result(), reduction))
      continue;
    Shape axes;
    for (const int64_t extent : op->result()->shape()) axes.push_back(extent == 1 ? no_axis : std::ssize(axes));
    const bool lines_up = std::ranges::equal(op->result()->shape(), shape,
                                             [](int64_t own, int64_t whole) { return own == whole || own == 1; });
    const Layout own = layout.moved(axes);
    if (lines_up && axes[reduction.attributes[0]] != no_axis &&
        (bytes += own.slot_count() * bytes_of(op->result()->dtype())) <= most_bytes)
      tiles.in_layout(op->result(), own);
  }
}

}  // namespace

Layout reduction_layout(Tiles& tiles, const Op& op) {
  const Partials partials(tiles, op);
  if (!partials.are_shared_out) return partials.layout;
  const Shape& shape = op.result()->shape();
  const int64_t together = threads_for_each(tiles, op, partials);
  Layout layout =
      Layout::blocked(shape, tiles.team.threads / together, vector_bytes / bytes_of(f32), last_long_axis(shape));
  layout.threads.insert(layout.threads.begin(), {together});
  return layout.tidied();
}

void emit_reduction(Tiles& tiles, const Op& op) {
  if (op.code == Opcode::prefix_sum) return emit_prefix_sum(tiles, op);
  Source& out = tiles.out;
  const Value *source = op.operands[0], *result = op.result();
  const DType type = source->dtype();
  const Opcode code = op.code == Opcode::reduce_sum   ? Opcode::add
                      : op.code == Opcode::reduce_min ? Opcode::min
                                                      : Opcode::max;
  const Partials partials(tiles, op);
  const Layout &layout = partials.source, &reduced = partials.layout;
  if (partials.bits >= warp_size) start_later_reads(tiles, op, layout);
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
    const Text slot = point.moved(partials.axes, result->type.rank()).slot();
    join({fmt::format("{}[{}]", parts[0].array, slot), fmt::format("{}[{}]", parts.back().array, slot)},
         {tiles.element(source, point), point.index[op.attributes[0]]});
  });
  if (partials.are_shared_out) return tiles.set(result, share_out(tiles, op, partials, parts[0].array, join));
  join_threads(tiles, parts, reduced.slot_count(), partials.bits, join);
  tiles.set(result, Registers{parts.back().array, reduced});
}

Text in_any_thread(Tiles& tiles, const Text& flag) {
  join_threads(tiles, {{flag, boolean}}, 1, tiles.team.threads - 1,
               [&](const Texts& own, const Texts& theirs) { tiles.out.line("{} |= {};", own[0], theirs[0]); });
  return flag + "[0]";
}

}  // namespace tegula::gpu
