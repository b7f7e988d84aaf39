// f32 without tensor cores. Each thread has a block of the sums, such as 8 x 8. For every four steps along K it reads
// its rows of `a` and its columns of `b` as vectors, so that each read of shared memory serves 16 multiply-adds.
//
// Where an operand has K contiguous, a vector is four steps of one row, and neighbouring threads take neighbouring
// rows, whose vectors the swizzle puts in different banks. Otherwise it is one step of four rows, which a thread then
// has.

#include <algorithm>

#include "backends/gpu/matmul/tiers.hpp"

namespace tegula::gpu {
namespace {

constexpr int64_t in_vector = 4;
// The threads of a warp.
constexpr int64_t lanes_down = 4, lanes_across = 8;
// Unrolling more would overflow the instruction cache.
constexpr int64_t unrolled_multiply_adds = 1024;

// How one axis of the sums is shared out: each thread has `runs` runs, which lie `threads` runs apart.
struct Side {
  Side(int64_t extent, int64_t all_threads, bool is_k_major)
      : threads(all_threads),
        run(is_k_major || extent / threads < in_vector ? 1 : in_vector),
        runs(extent / threads / run) {}

  int64_t count() const { return run * runs; }

  int64_t threads, run, runs;
};

struct Grid {
  Grid(const Shape& shape, int64_t threads, bool a_runs_down, bool b_runs_down)
      : warps_across(std::clamp<int64_t>(shape[1] / (8 * lanes_across), 1, std::min<int64_t>(threads / warp_size, 2))),
        warps_down(threads / warp_size / warps_across),
        rows(shape[0], lanes_down * warps_down, !a_runs_down),
        columns(shape[1], lanes_across * warps_across, b_runs_down) {}

  int64_t warps_across, warps_down;
  Side rows, columns;
};

// Gives an array of [the side's elements, steps]. `offset` takes a place along the side, and one along K.
Text read_steps(Source& out, const Operand& operand, const Side& side, bool is_k_major, const Text& first,
                const Text& k, const std::function<Text(const Text&, const Text&)>& offset) {
  Text values = out.variable("f32", "factors", side.count() * in_vector);
  const int64_t length = is_k_major ? in_vector : side.run;
  const Text type = out.vector_type(f32, length);
  out.loop(side.runs, true, [&](const Text& run) {
    out.loop(is_k_major ? 1 : in_vector, true, [&](const Text& step) {
      const Text at = offset(times(plus(first, times(run, side.threads)), side.run), plus(k, step));
      const Text vector = out.let(type, fmt::format("*(const {}*)&{}[{}]", type, operand.pointer, at), "run");
      out.loop(length, true, [&](const Text& each) {
        const Text place = plus(times(run, side.run), is_k_major ? "0" : each);
        out.line("{}[{}] = {}.e[{}];", values, plus(times(place, in_vector), is_k_major ? each : step), vector, each);
      });
    });
  });
  return values;
}

}  // namespace

Layout fma_layout(const Shape& shape, int64_t threads, bool a_runs_down, bool b_runs_down) {
  const auto [warps_across, warps_down, rows, columns] = Grid(shape, threads, a_runs_down, b_runs_down);
  return {{{lanes_across, 1, columns.run},
           {lanes_down, 0, rows.run},
           {warps_across, 1, lanes_across * columns.run},
           {warps_down, 0, lanes_down * rows.run}},
          {{columns.run, 1, 1},
           {columns.runs, 1, columns.threads * columns.run},
           {rows.run, 0, 1},
           {rows.runs, 0, rows.threads * rows.run}}};
}

void multiply_by_threads(Source& out, const Factors& factors, const Registers& sums, int64_t threads) {
  const Operand &a = factors.a, &b = factors.b;
  const Grid grid({element_count(a.shape) / a.shape.back(), b.shape[1]}, threads, a.runs_down, b.runs_down);
  const Text row = out.let(i32,
                           fmt::format("thread / {} % {} + thread / {} * {}", lanes_across, lanes_down,
                                       warp_size * grid.warps_across, lanes_down),
                           "row");
  const Text column =
      out.let(i32, fmt::format("thread % {0} + thread / {1} % {2} * {0}", lanes_across, warp_size, grid.warps_across),
              "column");
  const int64_t rows = grid.rows.count(), columns = grid.columns.count();

  out.line("#pragma unroll {}", std::max<int64_t>(unrolled_multiply_adds / (rows * columns * in_vector), 1));
  out.loop(a.shape.back() / in_vector, false, [&](const Text& vector) {
    const Text k = times(vector, in_vector);
    const Text left = read_steps(out, a, grid.rows, !a.runs_down, row, k,
                                 [&](const Text& at, const Text& step) { return a.offset(at, step); });
    const Text right = read_steps(out, b, grid.columns, b.runs_down, column, k,
                                  [&](const Text& at, const Text& step) { return b.offset(step, at); });
    out.loop(in_vector, true, [&](const Text& step) {
      out.loop(rows, true, [&](const Text& i) {
        out.loop(columns, true, [&](const Text& j) {
          out.line("{0}[{1} * {2} + {3}] = fma({4}[{1} * 4 + {6}], {5}[{3} * 4 + {6}], {0}[{1} * {2} + {3}]);",
                   sums.array, i, columns, j, left, right, step);
        });
      });
    });
  });
}

}  // namespace tegula::gpu
