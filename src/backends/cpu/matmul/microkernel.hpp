#pragma once

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::cpu {

// Adds a batch of products to an accumulator: c += a[0] b[0] + a[1] b[1] + ..., summing in that order, and along the
// depth in order. A block of the accumulator stays in registers for the whole batch. `b` lies in words, as dots.hpp
// says.
struct Microkernel {
  DType a, b, c;
  int64_t most_rows;
  int64_t depth;
  int64_t columns;
  // Whether to prefetch what follows the last `b` in memory, which for packed weights is what is needed next.
  bool streams;
  int64_t most_products;
  bool queues_prefetches;

  // Strides and offsets count elements. Rows and panels may be fewer than the accumulator has.
  struct Arguments {
    Reg pairs, count;       // the addresses of each a and b
    Reg row_offsets, rows;  // for each row, where it starts in every a, and in c
    Reg b_row_stride, b_panel_stride, panels;
    Reg accumulator, is_zero;  // it is not read if it is zero
    Reg prefetches;            // the list of a PrefetchQueue, if there is one
    Reg spare;                 // `spare_bytes` of memory
  };

  // Sums that are complete. They lie `shift` elements away from their place in the accumulator.
  struct FinishedSums {
    Reg row_offsets, rows, first_column, shift;
  };
  using Finish = std::function<void(const FinishedSums&)>;

  int64_t spare_bytes(const Machine& machine) const;
  // With `finish`, which is called on each block while it is hot, the accumulator is not brought up to date.
  void emit(const Emitter& out, const Arguments& arguments, const Finish& finish = {}) const;
};

// Deals the rows evenly into blocks, since a last block of one or two rows would run at a fraction of the speed.
void each_block_of_rows(const Emitter& out, Reg rows, Reg blocks,
                        const std::function<void(Reg block, Reg first_row, Reg height)>& visit);

// The parameters of a function that multiplies one block of rows by one panel.
struct BlockCall {
  static constexpr std::string_view kinds = "PiPipiiPiip";

  Reg pairs, count, row_offsets, height;
  Reg stream, stream_step;  // what to prefetch, and in steps of how many bytes; or a PrefetchQueue::Share
  Reg b_offset, accumulator, is_zero, b_row_stride, spare;
};

}  // namespace tegula::cpu
