#include "backends/cpu/microkernel.hpp"

#include <algorithm>

#include "backends/cpu/arithmetic.hpp"
#include "backends/cpu/wishes.hpp"

namespace tegula::cpu {
namespace {

class Generator {
 public:
  Generator(const Emitter& out, const Microkernel& kernel)
      : out_(out),
        kernel_(kernel),
        in_{out.parameter(0), out.parameter(1), out.parameter(2), out.parameter(3), out.parameter(4),
            out.parameter(5), out.parameter(6), out.parameter(7), out.parameter(8), out.parameter(9)},
        vector_(out.machine().vector_of(kernel.c)),
        panel_(out.machine().panel_of(kernel.c)) {}

  void emit() const {
    const int64_t full = kernel_.columns / panel_, tail = kernel_.columns % panel_;
    if (full > 0) out_.loop(least(in_.panels, full), [&](Reg panel) { emit_panel(panel, panel_); });
    if (tail > 0) out_.when(in_.panels > full, [&] { emit_panel(out_.number(full), tail); });
  }

 private:
  // Where to prefetch next, and how far to move at each step along the depth.
  struct Stream {
    Variable address;
    Reg step;
  };

  // The rows are dealt evenly into blocks, since a last block of one or two rows would run at a fraction of the speed.
  void emit_panel(Reg panel, int64_t width) const {
    const int64_t tallest = std::min(out_.machine().rows_for(ceil_div(width, vector_)), kernel_.most_rows);
    const Reg blocks = divide_up(in_.rows, tallest);
    out_.when(blocks > 0, [&] {
      const Reg shortest = in_.rows / blocks, taller = in_.rows % blocks;
      const Stream stream = start_stream(panel, blocks);
      out_.loop(blocks, [&](Reg block) {
        const Reg first = block * shortest + least(block, taller);
        const Reg height = select(block < taller, shortest + 1, shortest);
        const std::function<void(int64_t)> dispatch = [&](int64_t rows) {
          const auto run = [&] { emit_block(first, rows, panel, width, stream); };
          if (rows == 1) return run();
          out_.when(equal(height, rows), run, [&] { dispatch(rows - 1); });
        };
        if (kernel_.has_wishes) Wishes(out_, in_.wishes).fetch(2 * tallest + 2);
        dispatch(tallest);
      });
    });
  }

  // In each step along the depth.
  int64_t prefetches() const { return !kernel_.streams ? 0 : panel_ * bytes_of(kernel_.b) > 128 ? 2 : 1; }

  // All the blocks together fetch as much as one of them reads, at most a cache line a prefetch.
  Stream start_stream(Reg panel, Reg blocks) const {
    if (!kernel_.streams) return {};
    const Reg last = out_.load_pointer(in_.pairs, greatest(in_.count, 1) * 2 - 1);
    const Reg next = out_.at(last, panel * in_.b_panel_stride + in_.b_row_stride * kernel_.depth, kernel_.b);
    return {out_.variable(next), least((blocks - 1 + panel_ * bytes_of(kernel_.b) / prefetches()) / blocks, 64)};
  }

  void emit_block(Reg first_row, int64_t rows, Reg panel, int64_t width, const Stream& stream) const {
    Shape lanes(ceil_div(width, vector_), vector_);
    lanes.back() = (width - 1) % vector_ + 1;
    const auto offset = [&](int64_t row, int64_t side) {
      return out_.load(out_.at(in_.row_offsets, (first_row + row) * 2 + side, i64), i64);
    };
    std::vector<std::vector<Variable>> sums(rows);
    const auto each_sum = [&](const std::function<void(const Variable&, Reg, int64_t)>& visit) {
      for (int64_t row = 0; row < rows; ++row) {
        const Reg start = out_.at(in_.accumulator, offset(row, 1) + panel * panel_, kernel_.c);
        for (size_t part = 0; part < lanes.size(); ++part)
          visit(sums[row][part], out_.at(start, out_.number(vector_) * part, kernel_.c), lanes[part]);
      }
    };
    for (auto& row : sums)
      for (const int64_t count : lanes) row.push_back(out_.variable(out_.constant(0, kernel_.c, count)));
    out_.when(equal(in_.is_zero, 0), [&] {
      each_sum([&](const Variable& sum, Reg address, int64_t count) { sum.set(out_.load(address, kernel_.c, count)); });
    });

    out_.loop(in_.count, [&](Reg pair) {
      Regs a;
      for (int64_t row = 0; row < rows; ++row)
        a.push_back(out_.at(out_.load_pointer(in_.pairs, pair * 2), offset(row, 0), kernel_.a));
      const Reg b = out_.at(out_.load_pointer(in_.pairs, pair * 2 + 1), panel * in_.b_panel_stride, kernel_.b);
      // A step of few instructions cannot hide the loop's own.
      const int64_t unroll = rows * std::ssize(lanes) <= 16 && kernel_.depth % 2 == 0 ? 2 : 1;
      out_.loop(out_.number(0), out_.number(kernel_.depth), unroll, [&](Reg k) {
        for (int64_t step = 0; step < unroll; ++step) {
          emit_step(a, b, k + step, lanes, sums);
          for (int64_t line = 0; line < prefetches(); ++line) {
            out_.prefetch(stream.address.get());
            stream.address.set(out_.at(stream.address.get(), stream.step, u8));
          }
        }
      });
    });
    each_sum([&](const Variable& sum, Reg address, int64_t /*count*/) { out_.store(address, sum.get(), kernel_.c); });
  }

  void emit_step(const Regs& a, Reg b, Reg k, const Shape& lanes,
                 const std::vector<std::vector<Variable>>& sums) const {
    Regs parts;
    for (size_t part = 0; part < lanes.size(); ++part) {
      const Reg address = out_.at(out_.at(b, k * in_.b_row_stride, kernel_.b), out_.number(vector_) * part, kernel_.b);
      parts.push_back(cast(out_, out_.load(address, kernel_.b, lanes[part]), kernel_.b, kernel_.c, lanes[part]));
    }
    for (size_t row = 0; row < a.size(); ++row) {
      const Reg factor = cast(out_, out_.load(out_.at(a[row], k, kernel_.a), kernel_.a), kernel_.a, kernel_.c, 1);
      for (size_t part = 0; part < lanes.size(); ++part) {
        const Variable& sum = sums[row][part];
        const Reg spread = out_.splat(factor, lanes[part]);
        sum.set(is_float(kernel_.c) ? arithmetic(out_, ir::Opcode::fma, kernel_.c, {spread, parts[part], sum.get()})
                                    : sum.get() + spread * parts[part]);
      }
    }
  }

  const Emitter& out_;
  const Microkernel& kernel_;
  Microkernel::Arguments in_;
  int64_t vector_;
  int64_t panel_;
};

}  // namespace

void Microkernel::call(const Emitter& caller, const Arguments& arguments) const {
  const int64_t rows = std::min(most_rows, caller.machine().rows_for(1));
  const std::string name =
      fmt::format("mma_{}_{}_{}_{}x{}x{}{}{}", a, b, c, rows, columns, depth, streams ? "_streams" : "", has_wishes ? "_wishes" : "");
  if (caller.function_named(name) == nullptr) Generator(Emitter(caller, name, "PiPiiiiPip"), *this).emit();
  const auto& [pairs, count, row_offsets, row_count, b_row_stride, b_panel_stride, panels, accumulator, is_zero, wishes] =
      arguments;
  caller.call(caller.function_named(name),
              {pairs, count, row_offsets, row_count, b_row_stride, b_panel_stride, panels, accumulator, is_zero, has_wishes ? wishes : pairs});
}

}  // namespace tegula::cpu
