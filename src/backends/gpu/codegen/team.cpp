#include "backends/gpu/codegen/team.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/gpu/codegen/tiles.hpp"
#include "backends/gpu/matmul/mma.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/scaled_mma.hpp"
#include "base/error.hpp"
#include "ir/scalar.hpp"
#include "passes/facts.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t usual_most_threads = 256;
// In each thread. Elements of any tile, which keep several loads in flight; and sums without tensor cores.
constexpr int64_t usual_elements = 32, most_elements = 64, usual_plain_sums = 64;

// One warpgroup, while it can hold the sums. Several products need the registers of two.
int64_t threads_for_products(const Dialect& dialect, const Op& phase) {
  int64_t threads = 0, tallest = 0, products = 0;
  walk(phase.region(), [&](const Op& op) {
    if (op.code != Opcode::mma || !takes_operands(dialect, op)) return;
    const int64_t columns = op.result()->shape().back();
    const int64_t rows = covered_extent(element_count(op.result()->shape()) / columns), sums = rows * columns;
    if (!suits_tensor_cores(dialect, op)) {
      threads = std::max(threads, std::clamp(sums / usual_plain_sums, warpgroup_size, usual_most_threads));
      return;
    }
    const int64_t to_share_work = std::min(std::max(2 * rows, sums / 8), warpgroup_size);
    threads = std::max(threads, power_of_two(std::max({to_share_work, ceil_div(sums, most_slots), warp_size})));
    tallest = std::max(tallest, rows);
    ++products;
  });
  return products > 1 ? std::max(threads, std::min(power_of_two(2 * tallest), usual_most_threads)) : threads;
}

// Two warps share a small tile, which keeps most reductions within a warp. Only a very large one gets a whole
// multiprocessor's worth of threads.
int64_t threads_for_tiles(const Dialect& dialect, const Op& phase) {
  int64_t elements = 1, for_scaled = 0;
  walk(phase.region(), [&](const Op& op) {
    if (op.code == Opcode::scaled_mma) for_scaled = std::max(for_scaled, threads_for_scaled_mma(op));
    for (const Value* operand : op.operands)
      if (operand->type.is_tile()) elements = std::max(elements, power_of_two(element_count(operand->shape())));
  });
  if (elements == 1 || for_scaled > 0) return std::max<int64_t>(for_scaled, 1);
  const int64_t wanted =
      std::max({std::min(elements / 4, 2 * warp_size), std::min(elements / usual_elements, usual_most_threads),
                dialect.is_cuda() ? elements / most_elements : 0, warp_size});
  return std::min(wanted, static_cast<int64_t>(std::bit_floor<uint64_t>(dialect.most_threads)));
}

// How many blocks of one warpgroup have registers on a multiprocessor for all the phase's sums. Four get 96 for each
// thread, and three get 128. Two are worth having even for one task each, so that the next kernel can start beside it.
int64_t blocks_with_room(const Dialect& dialect, const Op& phase) {
  constexpr int64_t sums_with_four = 48, sums_with_three = 64;
  int64_t sums = 0;
  walk(phase.region(), [&](const Op& op) {
    if (op.code != Opcode::mma) return;
    sums += element_count(op.result()->shape()) * (suits_tensor_cores(dialect, op) ? 1 : 2) / warpgroup_size;
  });
  const int64_t most = sums <= sums_with_four ? 4 : sums <= sums_with_three ? 3 : 2;
  const std::optional<int64_t> tasks = task_count(phase);
  return tasks ? std::clamp<int64_t>(ceil_div(*tasks, dialect.processors), 2, most) : most;
}

// Left to itself, the compiler saves registers for more blocks, and makes a thread's loads one after another. That is
// for nothing if all the tasks run at once anyway.
int64_t blocks_if_few(const Dialect& dialect, const Op& phase, int64_t threads) {
  constexpr int64_t most_threads = 512;
  const int64_t blocks = ceil_div(task_count(phase).value_or(0), dialect.processors);
  return dialect.is_cuda() && blocks * std::max(threads, warp_size) <= most_threads ? blocks : 0;
}

// Whether each task is one matmul and then an epilogue, and a block has more than one task.
bool suits_turns(const Dialect& dialect, const Op& phase) {
  std::vector<const Op*> products;
  walk(phase.region(), [&](const Op& op) {
    if (op.code == Opcode::mma) products.push_back(&op);
  });
  if (products.size() != 1 || !suits_tensor_cores(dialect, *products[0]) ||
      task_count(phase).value_or(2 * dialect.processors) <= dialect.processors)
    return false;
  const Op* outermost = products[0];
  while (outermost->block != &phase.region()) outermost = outermost->block->parent;
  const auto stores = [](const Op& op) { return op.info().effect == Effect::writes && op.code != Opcode::fetch; };
  return std::ranges::none_of(outermost->regions, [&](const auto& region) { return passes::holds(*region, stores); });
}

}  // namespace

std::optional<int64_t> task_count(const Op& phase) {
  int64_t count = 1;
  for (const Value* operand : phase.operands) {
    const std::optional<Word> each = uniform_constant(operand);
    if (!each || __builtin_mul_overflow(count, std::max<Word>(*each, 0), &count)) return std::nullopt;
  }
  return count;
}

std::optional<int64_t> iterations_of(const Op& loop) {
  if (loop.code != Opcode::loop) return std::nullopt;
  const auto begin = uniform_constant(loop.operands[0]), end = uniform_constant(loop.operands[1]),
             step = uniform_constant(loop.operands[2]);
  return begin && end && step ? std::optional<int64_t>(trip_count(*begin, *end, *step)) : std::nullopt;
}

Team team_for(const Dialect& dialect, const Op& phase, bool has_producer) {
  Team team;
  team.calls = passes::holds(phase.region(), [](const Op& op) { return op.code == Opcode::call; });
  team.has_producer = has_producer;
  team.blocks = has_producer ? 1 : 0;
  team.jumps = team.calls || !phase.attributes.empty();
  if (!phase.attributes.empty())
    std::tie(team.clusters, team.cores) = std::pair(phase.attributes[0], phase.attributes[1]);
  if (team.tasks() > dialect.most_threads)
    fail(ErrorKind::device, phase.location,
         "a gang of {} x {} cores does not fit in one of this GPU's blocks, of {} threads", team.clusters, team.cores,
         dialect.most_threads);
  if (team.jumps) {
    // Only a warp can wait for its own threads while the block's others are elsewhere.
    if (!team.calls && dialect.is_cuda() && team.tasks() * warp_size <= dialect.most_threads) team.threads = warp_size;
    return team;
  }
  const int64_t for_products = threads_for_products(dialect, phase);
  team.threads = for_products > 0 ? for_products : threads_for_tiles(dialect, phase);
  if (!has_producer) {
    team.blocks = for_products == 0 ? blocks_if_few(dialect, phase, team.threads) : 0;
    return team;
  }
  team.threads = std::max(team.threads, warpgroup_size);
  if (team.threads > warpgroup_size) return team;
  team.blocks = blocks_with_room(dialect, phase);
  if (team.blocks == 2 && suits_turns(dialect, phase)) std::tie(team.blocks, team.turns) = std::pair(1, 2);
  return team;
}

// 16 bytes of the narrowest type that is read or written. But if the rows of the largest windows do not start at such
// boundaries, longer runs would only spread a warp's accesses over more lines. The first-level cache makes up for that
// in reads, but not in writes, so a single such window decides if it is written.
int64_t longest_run(const Op& phase) {
  std::vector<const Value*> windows, written;
  int64_t run = vector_bytes / bytes_of(f32), largest = 0;
  walk(phase.region(), [&](const Op& op) {
    if (op.code == Opcode::write) written.push_back(op.operands[0]);
    if (op.code != Opcode::window || op.result()->shape().empty()) return;
    windows.push_back(op.result());
    largest = std::max(largest, element_count(op.result()->shape()));
    if (size_of(op.result()->dtype()) < 4) run = vector_bytes / bytes_of(f16);
  });

  passes::FactFinder facts;
  int64_t allowed = 0;
  for (const Value* each : windows) {
    const std::optional<size_t> axis = contiguous_axis(each);
    if (!axis || element_count(each->shape()) < largest) continue;
    const Window window(each);
    // Of an offset that depends on extents which vary, nothing is known until the kernel runs.
    const bool is_fixed = std::ranges::count(window.memory->shape(), dynamic) == 0;
    int64_t own = is_fixed ? std::gcd(run, facts(window.offset).divisor) : run;
    for (size_t other = 0; other < each->type.rank(); ++other)
      if (other != *axis) own = std::gcd(own, uniform_constant(window.strides[other]).value_or(0));
    if (own == 1 && std::ranges::count(written, each) > 0) return 1;
    allowed = std::max(allowed, own * bytes_of(each->dtype()) >= vector_bytes ? run : own);
  }
  return allowed > 0 ? allowed : run;
}

}  // namespace tegula::gpu
