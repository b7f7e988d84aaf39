#include "backends/cpu/microkernel.hpp"

#include <algorithm>

#include "backends/cpu/arithmetic.hpp"
#include "backends/cpu/wishes.hpp"

namespace tegula::cpu {
namespace {

// How far ahead packed weights are fetched into the first-level cache.
constexpr int64_t near_bytes = 1024;

// The loop over one product's depth.
struct Pace {
  int64_t unroll;
  int64_t prefetches;  // in a trip; all the blocks of a panel together must cover as much as one of them reads

  Pace(const Microkernel& kernel, const Machine& machine) {
    const int64_t row_bytes = machine.panel_of(kernel.c) * bytes_of(kernel.b);
    const int64_t fewest_blocks = kernel.most_rows > 24 ? 4 : 2;
    unroll = kernel.depth <= 3 ? kernel.depth : kernel.depth % 2 == 0 ? 2 : 1;
    prefetches = kernel.streams && kernel.depth > 3 ? ceil_div(unroll * row_bytes, 64 * fewest_blocks) : 0;
  }
};

// A function that multiplies one block, of any height.
class Generator {
 public:
  static constexpr std::string_view parameters = "PiPipiiPii";

  Generator(const Emitter& out, const Microkernel& kernel, int64_t width)
      : out_(out), kernel_(kernel), pace_(kernel, out.machine()), vector_(out.machine().vector_of(kernel.c)) {
    lanes_.assign(ceil_div(width, vector_), vector_);
    lanes_.back() = (width - 1) % vector_ + 1;
  }

  void emit(int64_t tallest) const {
    const auto run = [&] { emit_block(tallest); };
    if (tallest == 1) return run();
    out_.when(equal(height_, tallest), run, [&] { emit(tallest - 1); });
  }

 private:
  using Sums = std::vector<std::vector<Variable>>;

  Reg offset(int64_t row, int64_t side) const {
    return out_.load(out_.at(row_offsets_, out_.number(row * 2 + side), i64), i64);
  }

  void each_sum(const Sums& sums, const std::function<void(const Variable&, Reg, int64_t)>& visit) const {
    for (int64_t row = 0; row < std::ssize(sums); ++row) {
      const Reg start = out_.at(accumulator_, offset(row, 1), kernel_.c);
      for (size_t part = 0; part < lanes_.size(); ++part)
        visit(sums[row][part], out_.at(start, out_.number(vector_) * part, kernel_.c), lanes_[part]);
    }
  }

  void emit_block(int64_t rows) const {
    Sums sums(rows);
    for (auto& row : sums)
      for (const int64_t count : lanes_) row.push_back(out_.variable(out_.constant(0, kernel_.c, count)));
    out_.when(equal(is_zero_, 0), [&] {
      each_sum(sums, [&](const Variable& sum, Reg at, int64_t count) { sum.set(out_.load(at, kernel_.c, count)); });
    });
    // All rows share one index, which is also how far a product's `a` lies from the first one's.
    const Reg first = out_.load_pointer(pairs_, out_.number(0));
    Regs a;
    for (int64_t row = 0; row < rows; ++row) a.push_back(out_.at(first, offset(row, 0), kernel_.a));
    const Variable stream = out_.variable(stream_);
    out_.loop(count_, [&](Reg pair) {
      const auto number = [&](Reg address) { return convert(LLVMPtrToInt, address, out_.type_of(i64)); };
      const Reg start = number(out_.load_pointer(pairs_, pair * 2)) - number(first);
      const Variable b = out_.variable(out_.at(out_.load_pointer(pairs_, pair * 2 + 1), b_offset_, kernel_.b));
      const int64_t bytes = bytes_of(kernel_.a);
      const auto trip = [&](Reg index) {
        for (int64_t step = 0; step < pace_.unroll; ++step) {
          emit_step(a, index + step * bytes, b.get(), sums);
          b.set(out_.at(b.get(), b_row_stride_, kernel_.b));
        }
        for (int64_t line = 0; line < pace_.prefetches; ++line) {
          out_.prefetch(stream.get());
          stream.set(out_.at(stream.get(), stream_step_, u8));
        }
      };
      if (pace_.unroll == kernel_.depth) trip(start);
      else out_.loop(start, start + kernel_.depth * bytes, pace_.unroll * bytes, trip);
    });
    each_sum(sums, [&](const Variable& sum, Reg at, int64_t /*count*/) { out_.store(at, sum.get(), kernel_.c); });
  }

  void emit_step(const Regs& a, Reg a_bytes, Reg b, const Sums& sums) const {
    Regs parts;
    for (size_t part = 0; part < lanes_.size(); ++part) {
      const Reg address = out_.at(b, out_.number(vector_) * part, kernel_.b);
      if (kernel_.streams && vector_ * part * bytes_of(kernel_.b) % 64 == 0)
        out_.prefetch(out_.at(address, out_.number(near_bytes), u8), 1);
      parts.push_back(cast(out_, out_.load(address, kernel_.b, lanes_[part]), kernel_.b, kernel_.c, lanes_[part]));
    }
    for (size_t row = 0; row < a.size(); ++row) {
      const Reg factor = cast(out_, out_.load(out_.at(a[row], a_bytes, u8), kernel_.a), kernel_.a, kernel_.c, 1);
      for (size_t part = 0; part < lanes_.size(); ++part) {
        const Variable& sum = sums[row][part];
        const Reg spread = out_.splat(factor, lanes_[part]);
        sum.set(is_float(kernel_.c) ? arithmetic(out_, ir::Opcode::fma, kernel_.c, {spread, parts[part], sum.get()})
                                    : sum.get() + spread * parts[part]);
      }
    }
  }

  const Emitter& out_;
  const Microkernel& kernel_;
  Pace pace_;
  int64_t vector_;
  Shape lanes_;  // of each vector in a row
  Reg pairs_ = out_.parameter(0), count_ = out_.parameter(1), row_offsets_ = out_.parameter(2),
      height_ = out_.parameter(3), stream_ = out_.parameter(4), stream_step_ = out_.parameter(5),
      b_offset_ = out_.parameter(6), accumulator_ = out_.parameter(7), is_zero_ = out_.parameter(8),
      b_row_stride_ = out_.parameter(9);
};

int64_t tallest_for(const Microkernel& kernel, const Machine& machine, int64_t width) {
  return std::min(machine.rows_for(ceil_div(width, machine.vector_of(kernel.c))), kernel.most_rows);
}

LLVMValueRef block_function(const Emitter& caller, const Microkernel& kernel, int64_t width) {
  const int64_t tallest = tallest_for(kernel, caller.machine(), width);
  const std::string name = fmt::format("mma_{}_{}_{}_{}x{}x{}_{}{}", kernel.a, kernel.b, kernel.c, tallest, width,
                                       kernel.depth, Pace(kernel, caller.machine()).prefetches, kernel.streams);
  if (caller.function_named(name) == nullptr)
    Generator(Emitter(caller, name, Generator::parameters), kernel, width).emit(tallest);
  return caller.function_named(name);
}

}  // namespace

// The rows are dealt evenly into blocks, since a last block of one or two rows would run at a fraction of the speed.
void Microkernel::emit(const Emitter& out, const Arguments& in, const Finish& finish) const {
  const int64_t width = out.machine().panel_of(c), full = columns / width, tail = columns % width;
  const Pace pace(*this, out.machine());
  out.loop(least(in.panels, ceil_div(columns, width)), [&](Reg panel) {
    const Reg is_full = full == 0 || tail == 0 ? out.truth(full > 0) : panel < full;
    const Reg tallest = select(is_full, out.number(tallest_for(*this, out.machine(), width)),
                               tallest_for(*this, out.machine(), std::max<int64_t>(tail, 1)));
    const Reg blocks = (in.rows + tallest - 1) / tallest, b_offset = panel * in.b_panel_stride;
    out.when(blocks > 0, [&] {
      const Reg shortest = in.rows / blocks, taller = in.rows % blocks;
      const Reg last_b = out.load_pointer(in.pairs, greatest(in.count, 1) * 2 - 1);
      const Reg stream = out.at(last_b, b_offset + in.b_row_stride * depth, b);
      const int64_t trip_bytes = pace.unroll * width * bytes_of(b) / std::max<int64_t>(pace.prefetches, 1);
      const Reg step = least((blocks - 1 + trip_bytes) / blocks, 64);
      const Reg share = step * in.count * (depth / pace.unroll * pace.prefetches);
      out.loop(blocks, [&](Reg block) {
        const Reg height = select(block < taller, shortest + 1, shortest);
        const Reg row_offsets = out.at(in.row_offsets, (block * shortest + least(block, taller)) * 2, i64);
        // Sums that start here are finished at once, so all blocks can use the same few lines.
        const Reg shift = !finish
                              ? out.number(0)
                              : (out.number(0) - out.load(out.at(row_offsets, out.number(1), i64), i64)) * in.is_zero;
        const auto call = [&](int64_t block_width) {
          out.call(block_function(out, *this, block_width),
                   {in.pairs, in.count, row_offsets, height, out.at(stream, block * share, u8), step, b_offset,
                    out.at(in.accumulator, shift + panel * width, c), in.is_zero, in.b_row_stride});
        };
        if (in.wishes.value != nullptr) Wishes(out, in.wishes).fetch(2 * tallest_for(*this, out.machine(), width) + 2);
        out.when(in.count + in.is_zero > 0, [&] { out.when(is_full, [&] { call(width); }, [&] { call(tail); }); });
        if (finish) finish({row_offsets, height, panel * width, shift});
      });
    });
  });
}

}  // namespace tegula::cpu
