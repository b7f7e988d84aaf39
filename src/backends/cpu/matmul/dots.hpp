#pragma once

// One step of a microkernel along the depth, with the best instruction that the processor has for its types.

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::cpu {

// A step takes one word of `b` for each column: one element, or as many rows as tg::pack puts in 32 bits.
class Step {
 public:
  // `is_fixed_up` says that no pair of bytes in a whole word of `b` can saturate.
  Step(const Machine& machine, DType a, DType b, DType c, bool is_fixed_up);

  int64_t depth() const { return depth_; }
  DType word() const { return depth_ > 1 ? u32 : b_; }
  // It multiplies each word in this many passes, given how many of its rows count.
  int64_t passes(int64_t rows) const;
  // The vector registers that it needs beside the sums and the operands.
  int64_t other_registers() const;
  // Whether `a` is moved by 128, to suit the instruction's signs. Then what a row of zeros gives must be subtracted.
  bool moves_left() const { return moves_left_; }

  Reg right(const Emitter& out, Reg words, int64_t pass, int64_t rows, int64_t lanes) const;
  // A null address stands for zeros.
  Reg left(const Emitter& out, Reg address, int64_t pass, int64_t rows, int64_t lanes) const;
  Reg add(const Emitter& out, Reg sum, Reg left, Reg right, int64_t lanes) const;

 private:
  bool takes_words() const { return dots_ != Dots::none; }

  DType a_, b_, c_;
  int64_t depth_;
  Dots dots_ = Dots::none;
  bool is_fixed_up_;
  bool moves_left_ = false;
};

// What tg::pack would put in a word of `b` for these types, if a step can take it whole; or 1.
int64_t step_depth(DType b, DType c);
// For each 32-bit lane, the sum plus the products of its bytes or bf16 numbers, by ordinary instructions.
Reg emulated_dot(const Emitter& out, Reg sum, Reg a, DType a_type, Reg b, DType b_type, int64_t lanes);
// For each 16-bit lane of these words, the saturated sum of two products.
Reg pair_sums(const Emitter& out, Reg without_signs, Reg with_signs, int64_t lanes);
// For each 32-bit lane, the sum plus `factor` times both of those.
Reg add_pairs(const Emitter& out, Reg sum, Reg pairs, int64_t lanes, int64_t factor = 1);

}  // namespace tegula::cpu
