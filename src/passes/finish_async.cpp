// Needs inline-calls and lower-items. Guarantees that nothing is asynchronous: a copy is loads and stores, an async's
// body runs in its place, every token and counter is 0, and the only order ops left are barriers, numbered in their
// order.

#include <algorithm>

#include "ir/rewriter.hpp"
#include "passes/facts.hpp"
#include "passes/passes.hpp"
#include "tegula/target.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

// An edge tile passes through a buffer, which should stay in the first-level cache.
constexpr int64_t tile_bytes = 8192;
// Where a row's length is unknown, this leaves room for several short rows in a tile.
constexpr int64_t unknown_row = 256;

// A slice's type forgets even constant extents.
int64_t known_extent(const Value* view, size_t axis) {
  if (view->shape()[axis] != dynamic || view->op == nullptr) return view->shape()[axis];
  const Op& op = *view->op;
  if (op.code == Opcode::index) return known_extent(op.operands[0], axis + 1);
  if (op.code == Opcode::permute) return known_extent(op.operands[0], op.attributes[axis]);
  if (op.code != Opcode::slice) return dynamic;
  const std::optional<Word> extent = uniform_constant(op.operands[1 + view->type.rank() + axis]);
  return extent ? std::max<int64_t>(*extent, 1) : dynamic;
}

Shape tile_for(const Value* view) {
  Shape tile(view->type.rank());
  int64_t room = tile_bytes / bytes_of(view->dtype());
  for (size_t axis = tile.size(); axis-- > 0; room /= tile[axis]) {
    const int64_t extent = known_extent(view, axis);
    tile[axis] = std::min(room, extent != dynamic ? std::max<int64_t>(extent, 1) : axis > 0 ? unknown_row : room);
  }
  return tile;
}

class Finisher : public Rewriter {
 public:
  explicit Finisher(const Module& module) : module_(module) {}

 private:
  void rewrite(const Op& op) override {
    require_inlined_and_lowered(op, module_, "finish-async");
    if (op.code == Opcode::async) {
      const Values results = splice(op.region(), {});
      for (size_t index = 0; index < results.size(); ++index) map(op.result(index), results[index]);
    } else if (op.code == Opcode::barrier) {
      builder().op(Opcode::barrier, {}, {op.attributes[0], barriers_++});
    } else if (op.info().family == Family::order) {
      if (op.code == Opcode::copy) finish_copy(op);
      if (!op.results.empty()) map(op.result(), builder().index(0));
    } else {
      copy(op);
    }
  }

  // A copy reads all before it writes. One load does so too, but several need a place for the whole source.
  void finish_copy(const Op& op) {
    Value *to = mapped(op.operands[0]), *from = mapped(op.operands[1]), *pad = mapped(op.operands[2]);
    const Shape tile = tile_for(to);
    Values extents;
    bool is_one_tile = true;
    for (size_t axis = 0; axis < tile.size(); ++axis) {
      extents.push_back(builder().op(Opcode::extent, {to}, {static_cast<int64_t>(axis)}));
      is_one_tile = is_one_tile && known_extent(to, axis) == tile[axis];
    }
    if (!is_one_tile && may_overlap(module_, memory_of(op.operands[0]), memory_of(op.operands[1]))) {
      const Type type = Type::view(to->dtype(), Shape(tile.size(), dynamic), true);
      Value* staging = builder().build({Opcode::scratch, extents, {static_cast<int64_t>(Space::spill)}, type});
      move_tiles({staging, from, pad, tile, extents}, {});
      from = staging;
    }
    move_tiles({to, from, pad, tile, extents}, {});
  }

  struct Move {
    Value *to, *from, *pad;
    Shape tile;
    Values extents;
  };

  // `at` has the indices of the loops around.
  void move_tiles(const Move& move, Values at) {
    if (const size_t axis = at.size(); axis < move.tile.size()) {
      builder().open(Opcode::loop, {builder().index(0), move.extents[axis], builder().index(move.tile[axis])}, {0});
      at.push_back(builder().enter({Type::tile(i64)}).argument(0));
      move_tiles(move, at);
      builder().op(Opcode::yield, {});
      builder().close();
      return;
    }
    const auto placed = [&](Value* view, Value* last) {
      Values operands = at;
      operands.insert(operands.begin(), view);
      operands.push_back(last);
      return operands;
    };
    Value* tile = builder().build({Opcode::load, placed(move.from, move.pad), {}, Type::tile({}, move.tile)});
    builder().op(Opcode::store, placed(move.to, tile));
  }

  const Module& module_;
  int64_t barriers_ = 0;
};

}  // namespace

void finish_async(Module& module) { Finisher(module).run(module.kernel); }

}  // namespace tegula::passes
