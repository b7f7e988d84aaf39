#pragma once

// The cost model of a processor with caches. It counts cycles of a nominal core, and never measures, so that the same
// model always gets the same schedules.

#include <cstdint>

#include "tegula/target.hpp"

namespace tegula::kernels {

inline constexpr double cycles_per_ms = 3.3e6;

// Cycles for one core to fetch a byte.
inline constexpr double from_own_cache = 1.0 / 64;
inline constexpr double from_shared_cache = 1.0 / 6.5;
inline constexpr double from_memory = 1.0 / 5;
// Which of those holds, if a core goes through this many bytes between two uses of one.
double fetch_cycles(double bytes, const Target& target);

// What a template does under one schedule. Its tasks are a grid of batches, tiles of rows and tiles of columns.
struct Work {
  double cycles = 0;      // on one core, with every operand at hand
  double unstreamed = 0;  // those of them during which no weights are fetched
  double batches = 1;
  double row_tiles = 1;
  double column_tiles = 1;
  bool rows_fastest = false;
  double fullness = 1;       // the average task's work, over the largest's
  double scratch_bytes = 0;  // that a task keeps beside its operands
  bool shares_input = true;  // whether each tile of columns reads the same input
};

struct Traffic {
  double bytes = 0;
  double cycles_per_byte = from_own_cache;  // when it is first read
};

struct Footprint {
  Traffic input;    // divided among the tiles of rows
  Traffic weights;  // among the tiles of columns
  Traffic others;   // among all
};

struct Prediction {
  double cycles = 0;
  bool splits_rows = true;  // each core makes whole rows, and so has in its cache those that it will read next
};

Prediction predict(const Work& work, const Footprint& operands, const Target& target, int threads);
// Of the busiest of the threads, as a share of all the work.
double busiest_share(double tasks, double fullness, int threads);
// What it costs to start a kernel and to wait for its end.
double phase_cycles(int threads);

// Of the microkernel on [rows, depth] by [depth, columns], which it is given `height` rows at a time.
double product_cycles(double rows, std::int64_t columns, std::int64_t depth, std::int64_t height, const Target& target);
// How many vectors hold a row.
double vectors_in(std::int64_t columns, const Target& target);

}  // namespace tegula::kernels
