// A task is a main loop and then an epilogue. A step of the loop takes as long as the slowest of the tensor cores,
// their reads of shared memory, and the fetch of its operands. The epilogue takes as long as its instructions take to
// issue. The tasks that a multiprocessor has at once hide each other's loops, epilogues and waits, so the larger tiles,
// which fetch the least, are not always the best. Nor do they divide as evenly among the multiprocessors.

#include "kernels/gpu_cost.hpp"

#include <algorithm>
#include <bit>

#include "base/dtype.hpp"
#include "base/shape.hpp"

namespace tegula::kernels {
namespace {

// Of one multiprocessor, in each cycle. Tensor cores take twice as many products of a type that is half as wide.
constexpr double product_bytes = 4096, plain_products = 96;
constexpr double shared_memory_bytes = 128, fetched_bytes = 40, thread_instructions = 80;
// From when a task could start until its first products, and from its last ones until its first stores.
constexpr double gpu_task_cycles = 700;
constexpr double unhidden_task_cycles = 250, unhidden_share = 0.3;
constexpr double launch_cycles = 3000;
// For each sum, beside the epilogue's own: rounding, and passing it to the thread that stores it.
constexpr double storing_instructions = 3;
constexpr double spilled_slowdown = 1.5;

constexpr int64_t warpgroup_threads = 128, warpgroup_rows = 64, step_bytes = 128, vector_columns = 32;
constexpr int64_t most_sums_in_thread = 160;
constexpr int64_t for_addresses = 36, register_bytes = 4;

// How the back end runs a tile of this many sums: see backends/gpu/codegen/team.cpp.
struct Occupancy {
  explicit Occupancy(int64_t sums)
      : warpgroups(sums > most_sums_in_thread * warpgroup_threads ? 2 : 1),
        sums_in_thread(sums / (warpgroups * warpgroup_threads)),
        tasks(warpgroups == 2        ? 1
              : sums_in_thread <= 48 ? 4
              : sums_in_thread <= 64 ? 3
                                     : 2),
        registers(tasks == 4   ? 96
                  : tasks == 3 ? 128
                               : 232) {}

  int64_t warpgroups, sums_in_thread;
  int64_t tasks;      // on a multiprocessor at once
  int64_t registers;  // of a thread
};

bool has_warpgroups(const GpuProduct& product, const Target& target) {
  return target.has_matrix_unit(product.type) && target.mma_rows >= warpgroup_rows;
}

// Heights and widths.
std::vector<std::pair<int64_t, int64_t>> sides_for(const GpuProduct& product, const Target& target) {
  // Multiply-adds have registers for the widest tile only if a producer fetches their operands.
  const bool has_producer = target.mma_rows >= warpgroup_rows && product.type == f32 && !product.is_image;
  if (!target.has_matrix_unit(product.type) && !has_producer) return {{64, 64}, {64, 128}, {128, 128}};
  if (!has_warpgroups(product, target)) return {{64, 64}, {64, 128}, {128, 128}, {128, 256}};
  std::vector<std::pair<int64_t, int64_t>> sides = {{64, 32},   {64, 64},  {64, 96},   {64, 128},  {64, 192},
                                                    {128, 64},  {128, 96}, {128, 128}, {128, 160}, {128, 192},
                                                    {128, 256}, {256, 64}, {256, 128}};
  if (product.is_image) return sides;
  sides.emplace_back(192, 96);
  if (product.b_is_k_major) sides.insert(sides.end(), {{192, 128}, {192, 192}});
  return sides;
}

// While loaded values wait, a long epilogue keeps about one more register for each of its instructions.
int64_t temporaries_of(const EpilogueCost& epilogue) {
  constexpr double fewest_instructions = 24;
  const bool is_long = epilogue.loaded_bytes > 0 && epilogue.instructions >= fewest_instructions;
  return is_long ? static_cast<int64_t>(epilogue.instructions) : 0;
}

// The sums, all that is loaded and all but one of the results need registers at the same time.
Pieces pieces_for(const GpuTiling& tile, const EpilogueCost& epilogue) {
  const Occupancy occupancy(tile.rows * tile.columns);
  const int64_t bytes = epilogue.loaded_bytes + std::max<int64_t>(epilogue.stored_bytes - register_bytes, 0);
  const int64_t spare = occupancy.registers - occupancy.sums_in_thread - for_addresses - temporaries_of(epilogue);
  const int64_t count = ceil_div(occupancy.sums_in_thread * bytes / register_bytes, std::max<int64_t>(spare, 8));
  if (count <= 1 || tile.rows < warpgroup_rows || tile.columns <= vector_columns) return {};
  // Two warpgroups then stand side by side, each with three blocks of rows.
  if (occupancy.warpgroups == 2 && tile.rows == 3 * warpgroup_rows) return {.rows = warpgroup_rows};
  return {.columns = std::max(tile.columns / count / vector_columns, int64_t{1}) * vector_columns};
}

// Whether even the narrowest pieces leave no room for those.
bool spills(const GpuTiling& tile, const EpilogueCost& epilogue) {
  const Occupancy occupancy(tile.rows * tile.columns);
  const int64_t temporaries = temporaries_of(epilogue),
                loaded = ceil_div(occupancy.sums_in_thread * vector_columns, tile.columns) * epilogue.loaded_bytes;
  return temporaries > 0 &&
         occupancy.sums_in_thread + for_addresses + loaded / register_bytes + temporaries > occupancy.registers;
}

double step_cycles(const GpuProduct& product, const GpuTiling& tile, const Target& target) {
  const auto rows = double(std::max(tile.rows, target.has_matrix_unit(product.type) ? warpgroup_rows : 1));
  const auto columns = double(tile.columns), bytes = double(tile.depth * bytes_of(product.type));
  const double fetching = (double(tile.rows) + columns) * bytes / fetched_bytes;
  if (!target.has_matrix_unit(product.type)) return rows * columns * double(tile.depth) / plain_products + fetching;
  // Each block of rows reads all of `b` again.
  const double reading = rows / warpgroup_rows * (warpgroup_rows + columns) * bytes / shared_memory_bytes;
  return std::max({rows * columns * bytes / product_bytes, reading, 0.8 * fetching}) + unhidden_share * 0.3 * fetching;
}

double cycles_of(const GpuProduct& product, const GpuTiling& tile, const Target& target) {
  const int64_t tasks =
      ceil_div(product.row_tiles(tile.rows) * ceil_div(product.columns, tile.columns), target.clusters);
  const double loop = double(product.taps * ceil_div(product.depth, tile.depth)) * step_cycles(product, tile, target);
  const double instructions =
      (product.epilogue.instructions + storing_instructions) * (spills(tile, product.epilogue) ? spilled_slowdown : 1);
  const double epilogue = double(tile.rows * tile.columns) * instructions / thread_instructions;
  const Occupancy occupancy(tile.rows * tile.columns);
  // One warpgroup alone issues fewer instructions than the multiprocessor could.
  const double alone = loop + (occupancy.warpgroups == 1 ? 1.5 : 1) * epilogue + gpu_task_cycles;
  // Nor do tasks hide all of each other.
  const double each = std::max(loop, epilogue) + unhidden_share * std::min(loop, epilogue) + unhidden_task_cycles;
  const double overlapped = double(tasks - 1) * each + alone;
  return launch_cycles + std::max(overlapped, double(ceil_div(tasks, occupancy.tasks)) * alone);
}

}  // namespace

int64_t covering(int64_t extent, int64_t least, int64_t most) {
  return std::clamp(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(extent, most))), least, most);
}

std::vector<GpuTiling> gpu_tilings(const GpuProduct& product, const Target& target) {
  const bool has_unit = target.has_matrix_unit(product.type);
  const int64_t size = bytes_of(product.type);
  const int64_t step =
      has_unit ? covering(product.depth, 32 / size, step_bytes / size) : covering(product.depth, 1, 32);
  std::vector<GpuTiling> found;
  for (const auto& [height, width] : sides_for(product, target)) {
    GpuTiling tile{std::min(height, covering(product.rows, has_unit ? 16 : 1, 256)),
                   std::min(width, covering(product.columns, has_unit ? 8 : 1, 256)), step};
    if (has_warpgroups(product, target)) tile.pieces = pieces_for(tile, product.epilogue);
    tile.cycles = cycles_of(product, tile, target);
    const auto is_same = [&](const GpuTiling& other) {
      return other.rows == tile.rows && other.columns == tile.columns;
    };
    if (std::ranges::none_of(found, is_same)) found.push_back(tile);
  }
  std::ranges::stable_sort(found, {}, &GpuTiling::cycles);
  return found;
}

}  // namespace tegula::kernels
