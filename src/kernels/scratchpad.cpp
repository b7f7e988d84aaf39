#include "kernels/scratchpad.hpp"

#include <algorithm>
#include <bit>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/families.hpp"

namespace tegula::kernels {
namespace {

// One is used while the next is being copied in.
constexpr double double_buffered = 2;
// Copies overlap with an mma only if the depth has several steps.
constexpr int64_t deepest_step = 128;
// Keeps a tile well under the language's limit, however large the memory.
constexpr int64_t most_bytes = int64_t{1} << 23;
// Copies and vector ops cost something for each row, and a row that is reduced in pieces is read again.
constexpr double favour_for_runs = 64;
constexpr double favour_for_reductions = 256;

// One axis of a tile, as it is being chosen.
struct Side {
  int64_t extent = 1;
  int64_t size = 1;
  bool parallel = true;  // tasks divide it; otherwise each task loops over it
  int64_t unit = 1;      // sizes are multiples of this, where they can be
  double favour = 1;     // how many times as long as the others it should be

  // An extent that varies starts from a power of two, so that many share a schedule.
  explicit Side(const RowAxis& axis, int64_t limit = most_bytes) : extent(std::max<int64_t>(axis.extent, 1)) {
    size = axis.fixed ? ceil_div(extent, ceil_div(extent, limit))
                      : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(extent, limit))));
  }

  void halve() {
    const int64_t half = ceil_div(size, 2);
    size = size > unit ? round_up(half, unit) : half;
  }
};

using Sides = std::vector<Side>;

// Returns false if no side may be halved.
bool halve_longest(Sides& sides, const auto& may_be_halved) {
  const auto length = [&](const Side& side) { return may_be_halved(side) ? double(side.size) / side.favour : 0; };
  Side& longest = *std::ranges::max_element(sides, {}, length);
  if (length(longest) == 0) return false;
  longest.halve();
  return true;
}

// Halves the tile until each core has a task, and then until the bytes that it needs fit. Each tile makes `sets` tasks.
Shape cut(Sides sides, const Room& room, const std::function<double(const Shape&)>& bytes, int64_t sets = 1) {
  const auto tile = [&] {
    Shape sizes;
    for (const Side& side : sides) sizes.push_back(side.size);
    return sizes;
  };
  const auto leaves_cores_idle = [&] {
    double tasks = double(sets);
    for (const Side& side : sides) tasks *= side.parallel ? double(ceil_div(side.extent, side.size)) : 1;
    return tasks < room.target.clusters * room.target.cores_per_cluster;
  };
  const auto is_too_large = [&] { return bytes(tile()) > double(std::min(room.bytes, most_bytes)); };
  while (leaves_cores_idle() && halve_longest(sides, [](Side side) { return side.parallel && side.size > side.unit; }));
  while (is_too_large() && halve_longest(sides, [](Side side) { return side.size > 1; }));
  return tile();
}

double elements(const Shape& shape) {
  double count = 1;
  for (const int64_t extent : shape) count *= double(extent);
  return count;
}

double operand_bytes(const Shape& shape, const Room& room) {
  return double_buffered * elements(shape) * double(bytes_of(room.operand));
}

double result_bytes(const Shape& shape, const Room& room) { return elements(shape) * double(room.result_bytes); }

// A sum and the next one, beside their operands. The fused ops come once those are gone.
double sum_bytes(const Shape& shape, double operands, const Room& room) {
  const double sums = 2 * elements(shape) * double(bytes_of(accumulator_for(room.operand)));
  return std::max(sums + operands, result_bytes(shape, room));
}

// The tile's last axis, along which vectors and copies run.
Side run_along(const RowAxis& axis, const Room& room, double favour = favour_for_runs) {
  Side side(axis);
  side.unit = std::max<int64_t>(room.target.lanes, room.target.alignment / bytes_of(room.operand));
  side.favour = favour;
  return side;
}

// The rows, columns and depth of an mma.
Sides product_sides(const RowAxis& rows, const RowAxis& columns, const RowAxis& depth, const Room& room) {
  Sides sides = {Side(rows), run_along(columns, room, 1), Side(depth, deepest_step)};
  if (room.target.has_matrix_unit(room.operand)) {
    sides[0].unit = room.target.mma_rows;
    sides[1].unit = room.target.mma_columns;
  }
  sides[2].parallel = false;
  sides[2].unit = sides[1].unit;
  return sides;
}

int64_t count_of(std::span<const RowAxis> axes) {
  int64_t count = 1;
  for (const RowAxis& axis : axes) count *= std::clamp<int64_t>(axis.extent, 1, most_bytes / count + 1);
  return count;
}

// The inputs under `positions` outputs along one axis.
int64_t halo(const Convolution& convolution, int axis, int64_t positions) {
  return (positions - 1) * convolution.stride[axis] + (convolution.window[axis] - 1) * convolution.dilation[axis] + 1;
}

ConvolutionSchedule fit_convolution(const Axes& result, const Convolution& convolution, const Room& room) {
  const bool depthwise = convolution.depthwise();
  const int64_t sets = depthwise ? 1 : convolution.groups, outputs = convolution.outputs / sets;
  const int64_t inputs = convolution.inputs / convolution.groups, taps = convolution.window[0] * convolution.window[1];
  Sides sides = product_sides({}, {outputs}, {inputs}, room);
  // Height and width together are the rows of the mma.
  sides[0] = Side(result[2]);
  sides.insert(sides.begin(), Side(result[1]));
  sides[0].favour = sides[1].favour = 1. / 8;
  const auto bytes = [&](const Shape& tile) {
    const int64_t height = tile[0], width = tile[1], channels = tile[2], step = depthwise ? channels : tile[3];
    // Taps that barely overlap are loaded one by one.
    const double pixels = elements({halo(convolution, 0, height), halo(convolution, 1, width)});
    const double patch = pixels < elements({taps, height, width}) ? pixels * operand_bytes({step}, room) : 0;
    const double weights = operand_bytes({depthwise ? 1 : step, channels}, room);
    return sum_bytes({height, width, channels}, patch + operand_bytes({height, width, step}, room) + weights, room);
  };
  const Shape tile = cut(sides, room, bytes, count_of({{result[0], {sets}}}));
  return {.height = tile[0],
          .width = tile[1],
          .channels = Steps::exactly(outputs, tile[2]),
          .slab = depthwise ? std::nullopt : std::optional(Steps::exactly(inputs, tile[3]))};
}

// The block of keys decides how sums round, so it depends on no extent that may vary. It is the longest that leaves
// room for a usual number of queries, and shrinks further only if a single query does not fit.
AttentionSchedule fit_attention(const Problem& problem, const Room& room) {
  constexpr int64_t usual_queries = 32, live_scores = 3, live_sums = 3;
  const int64_t depth = problem.depth().extent, width = problem.operands[2].shape.back();
  const auto bytes = [&](int64_t queries, int64_t keys) {
    const double of_keys = operand_bytes({keys, depth + width}, room),
                 of_queries = operand_bytes({queries, depth}, room);
    const double floats = elements({queries, live_scores * keys + live_sums * width});
    return std::max(of_keys + of_queries + floats * sizeof(float), result_bytes({queries, width}, room));
  };
  int64_t keys = longest_key_block;
  while (keys > 1 && (bytes(std::min(keys, usual_queries), keys) > double(room.target.capacity(Space::core)) ||
                      bytes(1, keys) > double(room.bytes)))
    keys /= 2;
  Side queries(problem.result.end()[-2]);
  if (room.target.has_matrix_unit(room.operand)) queries.unit = room.target.mma_rows;
  const Shape tile = cut(
      {queries}, room, [&](const Shape& own) { return bytes(own[0], keys); },
      count_of(std::span(problem.result).first(problem.result.size() - 2)));
  return {.queries = tile[0], .keys = keys, .depth = depth, .width = width};
}

}  // namespace

MatmulSchedule Matmul::on_scratchpad(const Problem& problem, const Room& room) {
  const Axes& result = problem.result;
  const RowAxis depth = problem.depth();
  const size_t batch = result.size() - 2;
  const auto bytes = [&](const Shape& tile) {
    const int64_t rows = tile[0], columns = tile[1], step = tile[2];
    return sum_bytes({rows, columns}, operand_bytes({rows + columns, step}, room), room);
  };
  const Shape tile = cut(product_sides(result[batch], result[batch + 1], depth, room), room, bytes,
                         count_of(std::span(result).first(batch)));
  return {.rows = tile[0],
          .columns = {tile[1]},
          .depth = {tile[2]},
          .block = depth_block(depth.extent, tile[2], room.operand)};
}

ConvolutionSchedule Convolution::on_scratchpad(const Problem& problem, const Room& room) const {
  return fit_convolution(problem.result, *this, room);
}

AttentionSchedule FlashAttention::on_scratchpad(const Problem& problem, const Room& room) {
  return fit_attention(problem, room);
}

AttentionSchedule AttentionParts::on_scratchpad(const Problem& problem, const Room& room) {
  return fit_attention(problem, room);
}

Shape Pool::on_scratchpad(const Problem& problem, const Room& room) const {
  const Axes& result = problem.result;
  const auto bytes = [&](const Shape& tile) {
    const double patch = operand_bytes({halo(window, 0, 1), halo(window, 1, tile[0]), tile[1]}, room);
    return std::min(patch, operand_bytes({largest_pool_patch(room.target, room.operand)}, room)) +
           result_bytes(tile, room);
  };
  const Shape tile =
      cut({Side(result[2]), run_along(result[3], room)}, room, bytes, count_of(std::span(result).first(2)));
  return {1, 1, tile[0], tile[1]};
}

Shape Gather::on_scratchpad(const Problem& problem, const Room& room) {
  const Axes& result = problem.result;
  constexpr double index_bytes = 3 * sizeof(int64_t);
  const auto bytes = [&](const Shape& run) { return index_bytes * elements(run) + result_bytes(run, room); };
  Shape tile(result.size(), 1);
  tile.back() =
      cut({run_along(result.back(), room)}, room, bytes, count_of(std::span(result).first(result.size() - 1)))[0];
  return tile;
}

Shape Scan::on_scratchpad(const Problem& problem, const Room& room) {
  const Axes& result = problem.result;
  Sides sides = {Side(result[1]), run_along(result[2], room, 1)};
  sides[0].parallel = false;
  const auto bytes = [&](const Shape& tile) { return operand_bytes(tile, room) + result_bytes(tile, room); };
  const Shape tile = cut(sides, room, bytes, count_of({{result[0]}}));
  return {1, tile[0], tile[1]};
}

RowSchedule fit_rows(const Axes& space, const Room& room) {
  Sides sides;
  for (const RowAxis& axis : space) {
    Side side = axis.crossed || &axis == &space.back() ? run_along(axis, room) : Side(axis);
    side.parallel = !axis.reduced;
    if (axis.reduced) side.favour *= favour_for_reductions;
    sides.push_back(side);
  }
  return rows_in_tiles(space, cut(sides, room, [&](const Shape& tile) { return result_bytes(tile, room); }));
}

}  // namespace tegula::kernels
