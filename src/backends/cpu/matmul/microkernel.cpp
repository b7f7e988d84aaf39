#include "backends/cpu/matmul/microkernel.hpp"

#include <algorithm>

#include "backends/cpu/matmul/amx.hpp"
#include "backends/cpu/matmul/dots.hpp"
#include "backends/cpu/matmul/prefetch_queue.hpp"
#include "backends/cpu/matmul/saturation_fixup.hpp"

namespace tegula::cpu {
namespace {

// How far ahead packed weights are fetched into the first-level cache.
constexpr int64_t near_bytes = 1024;

constexpr int64_t fewest_fetching_steps = 16;

// With fewer, screening would cost more than it saves.
constexpr int64_t rows_worth_a_fixup = 10;

bool fixes_saturation(const Microkernel& kernel, const Machine& machine) {
  return machine.dots == Dots::avx2 && step_depth(kernel.b, kernel.c) == 4 && kernel.depth >= 4 &&
         kernel.most_rows >= rows_worth_a_fixup;
}

Step step_of(const Microkernel& kernel, const Machine& machine) {
  return {machine, kernel.a, kernel.b, kernel.c, fixes_saturation(kernel, machine)};
}

// The loop over one product's depth.
struct Pace {
  int64_t steps;  // that take a whole word
  int64_t row_bytes;
  int64_t unroll;
  int64_t prefetches;  // in a trip; all the blocks of a panel together must cover as much as one of them reads
  bool drains_prefetches;

  Pace(const Microkernel& kernel, const Machine& machine) {
    const Step step = step_of(kernel, machine);
    const int64_t fewest_blocks = kernel.most_rows > 24 ? 4 : 2;
    steps = kernel.depth / step.depth();
    row_bytes = machine.panel_of(kernel.c) * bytes_of(step.word());
    unroll = steps <= 3 ? std::max<int64_t>(steps, 1) : steps % 2 == 0 && step.passes(step.depth()) == 1 ? 2 : 1;
    prefetches = kernel.streams && steps > 3 ? ceil_div(unroll * row_bytes, 64 * fewest_blocks) : 0;
    drains_prefetches =
        kernel.queues_prefetches && !kernel.streams && steps >= fewest_fetching_steps && !amx::suits(machine, kernel);
  }
};

// A block of any height, in vector registers.
class Generator {
 public:
  Generator(const Emitter& out, const Microkernel& kernel, const BlockCall& call, int64_t width)
      : out_(out),
        kernel_(kernel),
        call_(call),
        step_(step_of(kernel, out.machine())),
        pace_(kernel, out.machine()),
        vector_(out.machine().vector_of(kernel.c)) {
    lanes_.assign(ceil_div(width, vector_), vector_);
    lanes_.back() = (width - 1) % vector_ + 1;
  }

  void emit(int64_t tallest) const {
    const auto run = [&] { emit_block(tallest); };
    if (tallest == 1) return run();
    out_.when(equal(call_.height, tallest), run, [&] { emit(tallest - 1); });
  }

 private:
  using Sums = std::vector<std::vector<Variable>>;

  Reg offset(int64_t row, int64_t side) const {
    return out_.load(out_.at(call_.row_offsets, out_.number(row * 2 + side), i64), i64);
  }

  // An instruction on words takes only whole vectors.
  int64_t held(size_t part) const { return step_.depth() > 1 ? vector_ : lanes_[part]; }

  void each_sum(int64_t rows, const std::function<void(int64_t, size_t, Reg)>& visit) const {
    for (int64_t row = 0; row < rows; ++row) {
      const Reg start = out_.at(call_.accumulator, offset(row, 1), kernel_.c);
      for (size_t part = 0; part < lanes_.size(); ++part)
        visit(row, part, out_.at(start, out_.number(vector_) * part, kernel_.c));
    }
  }

  void emit_block(int64_t rows) const {
    Sums sums(rows + (step_.moves_left() ? 1 : 0));
    for (auto& row : sums)
      while (row.size() < lanes_.size()) row.push_back(out_.variable(out_.constant(0, kernel_.c, held(row.size()))));
    out_.when(equal(call_.is_zero, 0), [&] {
      each_sum(rows, [&](int64_t row, size_t part, Reg at) {
        sums[row][part].set(out_.resized(out_.load(at, kernel_.c, lanes_[part]), held(part)));
      });
    });
    // All rows share one index, which is also how far a product's `a` lies from the first one's.
    const Reg first = out_.load_pointer(call_.pairs, out_.number(0));
    Regs a(sums.size());
    for (int64_t row = 0; row < rows; ++row) a[row] = out_.at(first, offset(row, 0), kernel_.a);
    const Variable stream = out_.variable(pace_.drains_prefetches ? out_.number(0) : call_.stream);
    out_.loop(call_.count, [&](Reg pair) {
      emit_product(a, out_.bytes_between(first, out_.load_pointer(call_.pairs, pair * 2)),
                   out_.at(out_.load_pointer(call_.pairs, pair * 2 + 1), call_.b_offset, kernel_.b), stream, sums);
    });
    for (size_t part = 0; fixes_saturation(kernel_, out_.machine()) && part < lanes_.size(); ++part)
      SaturationFixup(out_, kernel_, call_.spare)
          .each_left_out(static_cast<int64_t>(part), [&](Reg words, Reg a_bytes) {
            multiply(a, a_bytes, 0, step_.depth(), {{part, words}}, sums);
          });
    each_sum(rows, [&](int64_t row, size_t part, Reg at) {
      const Reg sum = step_.moves_left() ? sums[row][part].get() - sums.back()[part].get() : sums[row][part].get();
      out_.store(at, out_.resized(sum, lanes_[part]), kernel_.c);
    });
  }

  void emit_product(const Regs& a, Reg start, Reg first_b, const Variable& stream, const Sums& sums) const {
    const Variable b = out_.variable(first_b);
    const int64_t bytes = step_.depth() * bytes_of(kernel_.a), rest = kernel_.depth % step_.depth();
    const auto trip = [&](Reg index) {
      for (int64_t step = 0; step < pace_.unroll; ++step) {
        emit_step(a, index + step * bytes, b.get(), step_.depth(), sums);
        b.set(out_.at(b.get(), call_.b_row_stride, kernel_.b));
      }
      if (pace_.drains_prefetches) {
        PrefetchQueue::fetch_half(out_, {call_.stream, call_.stream_step}, stream.get());
        stream.set(stream.get() + 1);
      }
      for (int64_t line = 0; line < pace_.prefetches; ++line) {
        out_.prefetch(stream.get());
        stream.set(out_.at(stream.get(), call_.stream_step, u8));
      }
    };
    if (pace_.unroll == pace_.steps) trip(start);
    else if (pace_.steps > 0) out_.loop(start, start + pace_.steps * bytes, pace_.unroll * bytes, trip);
    if (rest > 0) emit_step(a, start + pace_.steps * bytes, b.get(), rest, sums);
  }

  void emit_step(const Regs& a, Reg a_bytes, Reg b, int64_t depth, const Sums& sums) const {
    // One row goes straight through its weights, which the processor's own prefetcher follows better.
    const bool fetches = kernel_.streams && kernel_.most_rows > 1 && !fixes_saturation(kernel_, out_.machine());
    for (int64_t pass = 0; pass < step_.passes(depth); ++pass) {
      std::vector<std::pair<size_t, Reg>> parts;
      for (size_t part = 0; part < lanes_.size(); ++part) {
        const Reg address = out_.at(b, out_.number(vector_) * part, step_.word());
        if (fetches && pass == 0 && vector_ * part * bytes_of(step_.word()) % 64 == 0)
          out_.prefetch(out_.at(address, out_.number(near_bytes), u8), 1);
        const Reg words = out_.load(address, step_.word(), lanes_[part]);
        // Each pass loads them anew, since there are no registers to keep them in.
        LLVMSetVolatile(words, step_.passes(depth) > 1 ? 1 : 0);
        parts.emplace_back(part, step_.right(out_, out_.resized(words, held(part)), pass, depth, held(part)));
      }
      multiply(a, a_bytes, pass, depth, parts, sums);
    }
  }

  void multiply(const Regs& a, Reg a_bytes, int64_t pass, int64_t depth,
                const std::vector<std::pair<size_t, Reg>>& parts, const Sums& sums) const {
    for (size_t row = 0; row < a.size(); ++row) {
      const Reg address = a[row].value != nullptr ? out_.at(a[row], a_bytes, u8) : Reg();
      const Reg left = step_.left(out_, address, pass, depth, held(0));
      for (const auto& [part, right] : parts) {
        const Variable& sum = sums[row][part];
        sum.set(step_.add(out_, sum.get(), out_.resized(left, held(part)), right, held(part)));
      }
    }
  }

  const Emitter& out_;
  const Microkernel& kernel_;
  const BlockCall& call_;
  Step step_;
  Pace pace_;
  int64_t vector_;
  Shape lanes_;  // of each vector in a row
};

int64_t tallest_for(const Microkernel& kernel, const Machine& machine, int64_t width) {
  const Step step = step_of(kernel, machine);
  const int64_t rows = machine.rows_for(ceil_div(width, machine.vector_of(kernel.c)), step.other_registers());
  return std::min(
      amx::suits(machine, kernel) ? amx::block_rows : std::max<int64_t>(rows - (step.moves_left() ? 1 : 0), 1),
      kernel.most_rows);
}

LLVMValueRef block_function(const Emitter& caller, const Microkernel& kernel, int64_t width) {
  const Machine& machine = caller.machine();
  const int64_t tallest = tallest_for(kernel, machine, width);
  const std::string name =
      fmt::format("mma_{}_{}_{}_{}x{}x{}_{}{}{}_{}", kernel.a, kernel.b, kernel.c, tallest, width, kernel.depth,
                  Pace(kernel, machine).prefetches, Pace(kernel, machine).drains_prefetches, kernel.streams,
                  kernel.spare_bytes(machine));
  if (caller.function_named(name) == nullptr) {
    const Emitter out(caller, name, BlockCall::kinds);
    const auto at = [&](unsigned index) { return out.parameter(index); };
    const BlockCall call{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10)};
    if (amx::suits(machine, kernel)) amx::emit_block(out, kernel, call, width);
    else Generator(out, kernel, call, width).emit(tallest);
  }
  return caller.function_named(name);
}

}  // namespace

int64_t Microkernel::spare_bytes(const Machine& machine) const {
  if (amx::suits(machine, *this)) return amx::spare_bytes(*this);
  return fixes_saturation(*this, machine) ? SaturationFixup::bytes(machine, *this) : 0;
}

void each_block_of_rows(const Emitter& out, Reg rows, Reg blocks, const std::function<void(Reg, Reg, Reg)>& visit) {
  const Reg shortest = rows / greatest(blocks, 1), taller = rows - shortest * blocks;
  out.loop(blocks, [&](Reg block) {
    visit(block, block * shortest + least(block, taller), select(block < taller, shortest + 1, shortest));
  });
}

void Microkernel::emit(const Emitter& out, const Arguments& in, const Finish& finish) const {
  const int64_t width = out.machine().panel_of(c), full = columns / width, tail = columns % width;
  const Pace pace(*this, out.machine());
  const bool uses_tiles = amx::suits(out.machine(), *this), is_fixed_up = fixes_saturation(*this, out.machine());
  const SaturationFixup screen(out, *this, in.spare);
  if (is_fixed_up) screen.measure(in, step_of(*this, out.machine()).moves_left());
  if (uses_tiles) amx::configure(out, *this);
  out.loop(least(in.panels, ceil_div(columns, width)), [&](Reg panel) {
    const Reg is_full = full == 0 || tail == 0 ? out.truth(full > 0) : panel < full;
    const Reg tallest = select(is_full, out.number(tallest_for(*this, out.machine(), width)),
                               tallest_for(*this, out.machine(), std::max<int64_t>(tail, 1)));
    const Reg blocks = (in.rows + tallest - 1) / tallest, b_offset = panel * in.b_panel_stride;
    const auto with_width = [&](const std::function<void(int64_t)>& body) {
      out.when(in.count + in.is_zero > 0, [&] { out.when(is_full, [&] { body(width); }, [&] { body(tail); }); });
    };
    out.when(blocks > 0, [&] {
      if (is_fixed_up)
        with_width([&](int64_t own) { screen.fill(in.pairs, in.count, b_offset, in.b_row_stride, own); });
      const Reg last_b = out.load_pointer(in.pairs, greatest(in.count, 1) * 2 - 1);
      const Reg stream = out.at(last_b, b_offset + in.b_row_stride * pace.steps, b);
      const int64_t trip_bytes = pace.unroll * pace.row_bytes / std::max<int64_t>(pace.prefetches, 1);
      const Reg step = least((blocks - 1 + trip_bytes) / blocks, 64);
      const Reg share = step * in.count * (pace.steps / pace.unroll * pace.prefetches);
      each_block_of_rows(out, in.rows, blocks, [&](Reg block, Reg first_row, Reg height) {
        const Reg row_offsets = out.at(in.row_offsets, first_row * 2, i64);
        // Sums that start here are finished at once, so all blocks can use the same few lines.
        const Reg shift = !finish
                              ? out.number(0)
                              : (out.number(0) - out.load(out.at(row_offsets, out.number(1), i64), i64)) * in.is_zero;
        PrefetchQueue::Share ahead{out.at(stream, block * share, u8), step};
        if (pace.drains_prefetches)
          ahead = PrefetchQueue(out, in.prefetches).take(in.count * (pace.steps / pace.unroll));
        else if (queues_prefetches)
          PrefetchQueue(out, in.prefetches).fetch(2 * tallest_for(*this, out.machine(), width) + 2);
        const auto call = [&](int64_t block_width) {
          out.call(
              block_function(out, *this, block_width),
              {is_fixed_up ? screen.pairs() : in.pairs, in.count, row_offsets, height, ahead.entries, ahead.last_half,
               is_fixed_up ? out.number(0) : b_offset, out.at(in.accumulator, shift + panel * width, c), in.is_zero,
               is_fixed_up ? out.number(pace.row_bytes) : in.b_row_stride, in.spare});
        };
        with_width(call);
        if (finish) finish({row_offsets, height, panel * width, shift});
      });
    });
  });
  if (uses_tiles) amx::release(out);
}

}  // namespace tegula::cpu
