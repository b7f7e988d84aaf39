// Reductions and prefix sums. The order of a sum depends only on the tile's shape and the vector width.

#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cpu/codegen/arithmetic.hpp"
#include "backends/cpu/codegen/ops.hpp"

namespace tegula::cpu {
namespace {

using namespace ir;

class Reducer {
 public:
  Reducer(Tiles& tiles, const Op& op)
      : tiles_(tiles),
        out_(tiles.out),
        op_(op),
        source_(op.operands[0]),
        dtype_(source_->dtype()),
        axis_(op.attributes[0]),
        length_(source_->shape()[axis_]),
        combiner_(op.code == Opcode::reduce_min                                    ? Opcode::min
                  : op.code == Opcode::reduce_sum || op.code == Opcode::prefix_sum ? Opcode::add
                                                                                   : Opcode::max),
        result_(is_single(op.result()) ? tiles.allocate_carried(op.result()->type)
                                       : tiles.allocate(op.result()->dtype(), op.result()->shape())) {}

  void emit() const {
    Shape others = source_->shape();
    Regs extents = tiles_.extents_of(source_);
    others[axis_] = 1;
    extents[axis_] = out_.number(1);
    const bool is_down_columns = axis_ != vector_axis(source_->shape());
    if (is_down_columns) {
      // Only what is needed of the source may be read.
      Reg takes_rows = out_.truth(op_.code != Opcode::argmax && tiles_.is_small(others) &&
                                  element_count(others) > out_.machine().lanes);
      for (size_t axis = 0; axis < others.size(); ++axis) takes_rows = both(takes_rows, extents[axis] >= others[axis]);
      out_.when(
          takes_rows, [&] { row_by_row(others); },
          [&] {
            tiles_.each_vector(
                others, extents, [&](const Regs& index, int64_t lanes) { step_by_step(index, lanes); }, false);
          });
    } else if (op_.code == Opcode::prefix_sum) {
      tiles_.each_element(extents, [&](const Regs& index) { step_by_step(index, 1); });
    } else if (op_.code == Opcode::argmax) {
      tiles_.each_element(extents,
                          [&](const Regs& index) { finish(index, first_place_of(along_vectors(index), index)); });
    } else {
      tiles_.each_element(extents, [&](const Regs& index) { finish(index, along_vectors(index)); });
    }
    tiles_.set(op_.result(), result_);
  }

 private:
  Reg identity(int64_t lanes) const {
    return out_.constant(combiner_ == Opcode::add   ? 0
                         : combiner_ == Opcode::min ? highest(dtype_)
                                                    : lowest(dtype_),
                         dtype_, lanes);
  }
  Reg combine(Reg a, Reg b) const { return arithmetic(out_, combiner_, dtype_, {a, b}); }
  Reg element(Regs index, Reg position, int64_t lanes) const {
    index[axis_] = position;
    return tiles_.evaluate(source_, index, lanes);
  }
  void finish(Regs index, Reg value) const {
    index.erase(index.begin() + static_cast<int64_t>(axis_));
    tiles_.store(result_, index, value);
  }

  // A few vectors go down the columns together, so that they hide each other's latency, and memory is read in runs.
  void row_by_row(const Shape& row) const {
    std::vector<Variable> totals;
    const auto each_total = [&](const std::function<void(Regs, int64_t, const Variable&)>& visit) {
      size_t next = 0;
      tiles_.each_vector(row, tiles_.numbers(row), [&](const Regs& index, int64_t lanes) {
        if (next == totals.size()) totals.push_back(out_.variable(identity(lanes)));
        visit(index, lanes, totals[next++]);
      });
    };
    each_total([](const Regs&, int64_t, const Variable&) {});
    out_.loop(out_.number(length_), [&](Reg position) {
      each_total([&](Regs index, int64_t lanes, const Variable& total) {
        total.set(combine(total.get(), element(index, position, lanes)));
        index[axis_] = position;
        if (op_.code == Opcode::prefix_sum) tiles_.store(result_, index, total.get());
      });
    });
    if (op_.code != Opcode::prefix_sum)
      each_total([&](const Regs& index, int64_t /*lanes*/, const Variable& total) { finish(index, total.get()); });
  }

  void step_by_step(Regs index, int64_t lanes) const {
    const Variable total = out_.variable(identity(lanes)), best = out_.variable(out_.constant(0, i64, lanes));
    out_.loop(out_.number(length_), [&](Reg position) {
      const Reg before = total.get(), next = element(index, position, lanes);
      if (op_.code == Opcode::argmax) {
        const Reg wins = is_float(dtype_)
                             ? both(compare(LLVMRealUGT, next, before), compare(LLVMRealORD, before, before))
                             : arithmetic(out_, Opcode::lt, dtype_, {before, next});
        best.set(select(wins, out_.splat(position, lanes), best.get()));
      }
      total.set(combine(before, next));
      index[axis_] = position;
      if (op_.code == Opcode::prefix_sum) tiles_.store(result_, index, total.get());
    });
    if (op_.code != Opcode::prefix_sum) finish(index, (op_.code == Opcode::argmax ? best : total).get());
  }

  // Several accumulators hide the latency of each step. kernels/reduce/rows.cpp relies on there being four at most.
  Reg along_vectors(const Regs& index) const {
    const int64_t lanes = std::min<int64_t>(out_.machine().lanes, std::bit_ceil<uint64_t>(length_));
    const int64_t vectors = length_ / lanes, tail = length_ % lanes;
    const int64_t chains = vectors == 0 ? 0 : vectors % 4 == 0 ? 4 : vectors % 3 == 0 ? 3 : vectors % 2 == 0 ? 2 : 1;
    std::vector<Variable> totals;
    for (int64_t chain = 0; chain < chains; ++chain) totals.push_back(out_.variable(identity(lanes)));
    // An extreme that ignores NaN is one instruction, and one more finds a NaN in either of two vectors.
    const bool seeks_nan = is_float(dtype_) && combiner_ != Opcode::add;
    const Variable ordered = out_.variable(out_.splat(out_.truth(true), lanes));
    const auto note = [&](Reg a, Reg b) {
      if (seeks_nan) ordered.set(binary(LLVMAnd, ordered.get(), compare(LLVMRealORD, a, b)));
    };
    const auto join = [&](Reg a, Reg b) {
      return seeks_nan ? select(compare(combiner_ == Opcode::max ? LLVMRealOGT : LLVMRealOLT, a, b), a, b)
                       : combine(a, b);
    };
    out_.loop(out_.number(0), out_.number(vectors * lanes), chains * lanes, [&](Reg position) {
      Regs next;
      for (int64_t chain = 0; chain < chains; ++chain) {
        next.push_back(element(index, position + chain * lanes, lanes));
        totals[chain].set(join(next.back(), totals[chain].get()));
      }
      for (int64_t chain = 0; chain < chains; chain += 2) note(next[chain], next[std::min(chain + 1, chains - 1)]);
    });
    Regs parts;
    for (const Variable& total : totals) parts.push_back(total.get());
    if (tail > 0) parts.push_back(padded(element(index, out_.number(vectors * lanes), tail), tail, lanes));
    if (tail > 0) note(parts.back(), parts.back());
    Reg total = std::accumulate(parts.begin() + 1, parts.end(), parts[0], join);
    const auto across = [&](const char* reduction, Reg mask) {
      return lanes == 1 ? mask : out_.intrinsic(reduction, {mask.type()}, {mask});
    };
    if (dtype_ == boolean)
      return across(combiner_ == Opcode::max ? "llvm.vector.reduce.or" : "llvm.vector.reduce.and", total);
    for (int64_t half = lanes / 2; half >= 1; half /= 2)
      total = join(out_.shuffle(total, total, run_of(0, half)), out_.shuffle(total, total, run_of(half, half)));
    if (!seeks_nan) return total;
    return select(across("llvm.vector.reduce.and", ordered.get()), total,
                  out_.constant(float_word(NAN, dtype_), dtype_));
  }

  // A second pass over the row, with no branch. A row that has a NaN has that as its maximum.
  Reg first_place_of(Reg maximum, const Regs& index) const {
    const auto places_from = [&](Reg position, int64_t lanes) {
      const Reg next = element(index, position, lanes);
      Reg is_maximum = arithmetic(out_, Opcode::eq, dtype_, {next, out_.splat(maximum, lanes)});
      if (is_float(dtype_)) is_maximum = binary(LLVMOr, is_maximum, compare(LLVMRealUNO, next, next));
      Regs steps;
      for (int64_t lane = 0; lane < lanes; ++lane) steps.push_back(out_.constant(lane, i32));
      return select(is_maximum, out_.splat(cast(out_, position, i64, i32, 1), lanes) + out_.vector_of(steps), length_);
    };
    const auto least_of = [&](Reg places, int64_t lanes) {
      return lanes == 1 ? places : out_.intrinsic("llvm.vector.reduce.smin", {places.type()}, {places});
    };
    const int64_t lanes = std::min(out_.machine().lanes, length_), tail = length_ % lanes;
    const Variable places = out_.variable(out_.constant(length_, i32, lanes));
    out_.loop(out_.number(0), out_.number(length_ - tail), lanes,
              [&](Reg position) { places.set(least(places.get(), places_from(position, lanes))); });
    Reg first = least_of(places.get(), lanes);
    if (tail > 0) first = least(first, least_of(places_from(out_.number(length_ - tail), tail), tail));
    return cast(out_, first, i32, i64, 1);
  }

  Reg padded(Reg part, int64_t count, int64_t lanes) const {
    if (count == 1) return out_.reg(LLVMBuildInsertElement(out_.builder(), identity(lanes), part, out_.number(0), ""));
    Shape order = run_of(0, count);
    order.resize(lanes, count);
    return out_.shuffle(part, identity(count), order);
  }

  static Shape run_of(int64_t first, int64_t count) {
    Shape run(count);
    std::iota(run.begin(), run.end(), first);
    return run;
  }

  Tiles& tiles_;
  const Emitter& out_;
  const Op& op_;
  const Value* source_;
  DType dtype_;
  size_t axis_;
  int64_t length_;
  Opcode combiner_;
  Memory result_;
};

}  // namespace

void emit_reduction(Tiles& tiles, const Op& op) { Reducer(tiles, op).emit(); }

}  // namespace tegula::cpu
