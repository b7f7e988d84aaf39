#include "backends/cpu/matmul/saturation_fixup.hpp"

#include "backends/cpu/matmul/dots.hpp"

namespace tegula::cpu {
namespace {

constexpr int64_t line = 64;

// Where the parts of the memory start, in bytes.
struct Parts {
  int64_t vector, entry, steps, extremes, copy, lists, list, end;

  Parts(const Machine& machine, const Microkernel& kernel)
      : vector(4 * machine.lanes),
        entry(2 * vector),
        steps(kernel.most_products * ceil_div(kernel.depth, 4)),
        extremes(16 * kernel.most_products),
        copy(round_up(extremes + 4 * steps, line)),
        lists(copy + 4 * steps * machine.panel_of(i32)),
        list(line + (steps + 1) * entry),
        end(lists + list * machine.panel_of(i32) / machine.lanes) {}
};

}  // namespace

SaturationFixup::SaturationFixup(const Emitter& out, const Microkernel& kernel, Reg memory)
    : out_(out), kernel_(kernel), memory_(memory) {}

int64_t SaturationFixup::bytes(const Machine& machine, const Microkernel& kernel) { return Parts(machine, kernel).end; }

Reg SaturationFixup::list(int64_t vector) const {
  const Parts parts(out_.machine(), kernel_);
  return out_.at(memory_, out_.number(parts.lists + vector * parts.list), u8);
}

Reg SaturationFixup::entry(int64_t vector, Reg index) const {
  return out_.at(list(vector), index * Parts(out_.machine(), kernel_).entry + line, u8);
}

Reg SaturationFixup::extremes(Reg pair) const {
  return out_.at(memory_, pair * round_up(kernel_.depth, 4) + Parts(out_.machine(), kernel_).extremes, u8);
}

// As the instruction sees them: the greatest byte without a sign, or minus the greatest magnitude with one.
void SaturationFixup::measure(const Microkernel::Arguments& in, bool moves_left) const {
  const int64_t chunk = 16 * out_.machine().lanes, tail = kernel_.depth % chunk, move = moves_left ? 0x80 : 0;
  out_.loop(in.count, [&](Reg pair) {
    const auto measure_part = [&](Reg first, int64_t count) {
      const Reg a = out_.at(out_.load_pointer(in.pairs, pair * 2), first, u8);
      const Variable extreme = out_.variable(out_.constant(move, u8, count));
      out_.loop(in.rows, [&](Reg row) {
        const Reg offset = out_.load(out_.at(in.row_offsets, row * 2, i64), i64);
        const Reg bytes = binary(LLVMXor, out_.load(out_.at(a, offset, u8), u8, count), move);
        const Reg negative = least(bytes, out_.constant(0, u8, count) - bytes);
        extreme.set(kernel_.b == i8 ? out_.intrinsic("llvm.umax", {bytes.type()}, {extreme.get(), bytes})
                                    : least(extreme.get(), negative));
      });
      out_.store(out_.at(extremes(pair), first, u8), extreme.get(), u8);
    };
    out_.loop(out_.number(0), out_.number(kernel_.depth - tail), chunk, [&](Reg first) { measure_part(first, chunk); });
    if (tail > 0) measure_part(out_.number(kernel_.depth - tail), tail);
  });
}

void SaturationFixup::fill(Reg pairs, Reg count, Reg b_offset, Reg b_row_stride, int64_t width) const {
  const std::string name = fmt::format("screen_{}_{}x{}x{}", kernel_.b, kernel_.most_products, kernel_.depth, width);
  if (out_.function_named(name) == nullptr) {
    const Emitter own(out_, name, "PPiii");
    SaturationFixup(own, kernel_, own.parameter(0))
        .screen(own.parameter(1), own.parameter(2), own.parameter(3), own.parameter(4), width);
  }
  out_.call(out_.function_named(name), {memory_, pairs, count, b_offset, b_row_stride});
}

// Every vector is written to the list, but only one that is not zero lengthens it. A branch would be mispredicted.
void SaturationFixup::screen(Reg pairs, Reg count, Reg b_offset, Reg b_row_stride, int64_t width) const {
  const int64_t lanes = out_.machine().lanes, panel = out_.machine().panel_of(i32), steps = kernel_.depth / 4;
  std::vector<Variable> lengths;
  while (std::ssize(lengths) * lanes < width) lengths.push_back(out_.variable(out_.number(0)));
  const Reg first = out_.load_pointer(pairs, out_.number(0));
  out_.loop(count, [&](Reg pair) {
    const Reg a = out_.load_pointer(pairs, pair * 2);
    const Reg b = out_.at(out_.load_pointer(pairs, pair * 2 + 1), b_offset, u8);
    const Reg copy =
        out_.at(memory_, pair * (round_up(kernel_.depth, 4) * panel) + Parts(out_.machine(), kernel_).copy, u8);
    out_.store(out_.at(memory_, pair * 2, i64), a, i64);
    out_.store(out_.at(memory_, pair * 2 + 1, i64), copy, i64);
    out_.loop(out_.number(steps), [&](Reg step) {
      const Reg extreme = out_.splat(out_.load(out_.at(extremes(pair), step, u32), u32), lanes);
      for (int64_t vector = 0; const Variable& length : lengths) {
        const int64_t column = vector * lanes, used = std::min(lanes, width - column);
        const Reg words = out_.resized(out_.load(out_.at(b, step * b_row_stride + 4 * column, u8), u32, used), lanes);
        const Reg sums =
            kernel_.b == i8 ? pair_sums(out_, extreme, words, lanes) : pair_sums(out_, words, extreme, lanes);
        // Adding 1 wraps both limits to the two lowest numbers.
        const Reg is_large = sums + 1 < -0x7ffe;
        const Reg seconds = binary(LLVMAnd, convert(LLVMBitCast, words, sums.type()), 0xff00);
        const Reg left_out = convert(LLVMBitCast, select(is_large, seconds, 0), words.type());
        out_.store(out_.at(copy, step * panel + column, u32), binary(LLVMXor, words, left_out), u32);
        const Reg next = entry(vector++, length.get());
        out_.store(next, left_out, u32);
        out_.store(out_.at(next, out_.number(lanes), u32), out_.bytes_between(first, a) + step * 4, i64);
        const Reg any = out_.intrinsic("llvm.vector.reduce.or", {is_large.type()}, {is_large});
        length.set(length.get() + convert(LLVMZExt, any, out_.type_of(i64)));
      }
    });
    // The microkernel takes the pairs of a last, partial word apart.
    if (kernel_.depth % 4 != 0)
      out_.store(out_.at(copy, out_.number(steps * panel), u32),
                 out_.load(out_.at(b, b_row_stride * steps, u8), u32, width), u32);
  });
  for (int64_t vector = 0; const Variable& length : lengths) out_.store(list(vector++), length.get(), i64);
}

void SaturationFixup::each_left_out(int64_t vector, const std::function<void(Reg, Reg)>& visit) const {
  const int64_t lanes = out_.machine().lanes;
  out_.loop(out_.load(list(vector), i64), [&](Reg index) {
    const Reg words = entry(vector, index);
    visit(out_.load(words, u32, lanes), out_.load(out_.at(words, out_.number(lanes), u32), i64));
  });
}

}  // namespace tegula::cpu
