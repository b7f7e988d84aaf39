#pragma once

// Makes AVX2's fast product of bytes exact. It adds two products in 16 bits, which can saturate only where two
// neighbouring rows of `b` are large and of one sign, and those columns of `a` are large too. The fix-up tries each
// pair of a panel on the extremes of its columns. It copies the panel with the second of each saturating pair left out,
// and lists the vectors that it left out, for the microkernel to multiply by themselves. All the rows of `a` share that
// work.

#include "backends/cpu/matmul/microkernel.hpp"

namespace tegula::cpu {

class SaturationFixup {
 public:
  // In the microkernel's spare memory.
  SaturationFixup(const Emitter& out, const Microkernel& kernel, Reg memory);
  static int64_t bytes(const Machine& machine, const Microkernel& kernel);

  // Finds the extremes of a batch.
  void measure(const Microkernel::Arguments& in, bool moves_left) const;
  // Then screens one of its panels.
  void fill(Reg pairs, Reg count, Reg b_offset, Reg b_row_stride, int64_t width) const;
  // As Microkernel::Arguments::pairs, for the copy. Its rows lie a whole panel apart.
  Reg pairs() const { return memory_; }
  // Visits what was left out of one vector of columns: the words, and how many bytes their `a` lies past the first.
  void each_left_out(int64_t vector, const std::function<void(Reg words, Reg a_bytes)>& visit) const;

 private:
  void screen(Reg pairs, Reg count, Reg b_offset, Reg b_row_stride, int64_t width) const;
  Reg extremes(Reg pair) const;
  // A list starts with its length. Each entry is a vector of words, and then its place in `a`.
  Reg list(int64_t vector) const;
  Reg entry(int64_t vector, Reg index) const;

  const Emitter& out_;
  const Microkernel& kernel_;
  Reg memory_;
};

}  // namespace tegula::cpu
