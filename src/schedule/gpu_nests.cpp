#include "schedule/gpu_nests.hpp"

#include <algorithm>
#include <bit>

#include "base/shape.hpp"
#include "schedule/candidates.hpp"

namespace tegula::graph {
namespace {

using kernels::MatmulSchedule;
using kernels::Nest;

constexpr int64_t most_streamed_rows = 2, widest_stream = 32;
// Of plain weights. A block of threads holds them all in registers.
constexpr int64_t most_weights_in_task = 1 << 15;
// Each task computes the prologue, which must stay a small part of its work.
constexpr size_t most_prologue_arguments = 6;
constexpr int64_t most_tiles_in_turn = 2;
// OpenCL promises room for few arguments.
constexpr size_t most_arguments = 48;

int64_t columns_of(const Step& stage) { return stage.space.back().evaluate({}); }

ScheduledKernel with_own_schedules(std::vector<Step> stages, Nest nest, const Target& target) {
  ScheduledKernel scheduled{
      .stages = std::move(stages), .schedules = {}, .nest = std::move(nest), .division = {1, 1, 1}};
  for (const Step& stage : scheduled.stages) scheduled.schedules.push_back(on_gpu(stage, target)[0].schedule);
  return scheduled;
}

bool conflict(const Step& a, const Step& b) {
  for (size_t first = 0; first < a.arguments.size(); ++first)
    for (size_t second = 0; second < b.arguments.size(); ++second)
      if (a.arguments[first].storage == b.arguments[second].storage && (a.writes(first) || b.writes(second)))
        return true;
  return false;
}

// Steps share a task only if they must keep their order. Gives the number of tasks.
int64_t assign_tasks(std::span<const Step> steps, Nest& nest) {
  Shape leaders;  // for each step, the first of its task
  for (const Step& step : steps) {
    leaders.push_back(std::ssize(leaders));
    for (size_t earlier = 0; earlier + 1 < leaders.size(); ++earlier)
      if (const auto [kept, merged] = std::minmax({leaders[earlier], leaders.back()}); conflict(steps[earlier], step))
        std::ranges::replace(leaders, merged, kept);
  }
  int64_t tasks = 0;
  for (size_t index = 0; index < steps.size(); ++index)
    nest.stages[index].task = std::cmp_equal(leaders[index], index) ? tasks++ : nest.stages[leaders[index]].task;
  return tasks;
}

std::optional<ScheduledKernel> in_turn(std::span<const Step> steps, const Target& target) {
  if (!std::ranges::all_of(steps, [](const Step& step) { return step.condition == 1 && may_be_tiny(step); }))
    return std::nullopt;
  Nest nest{.tasks = Nest::Tasks::in_turn};
  for (const Step& step : steps)
    nest.stages.push_back({std::vector(1 + step.arguments.size(), Nest::Argument{Nest::Part::whole})});
  ScheduledKernel scheduled = with_own_schedules({steps.begin(), steps.end()}, std::move(nest), target);
  for (size_t index = 0; index < steps.size(); ++index) {
    const auto* rows = std::get_if<kernels::RowSchedule>(&scheduled.schedules[index]);
    int64_t tiles = 1;
    for (size_t axis = 0; rows != nullptr && axis < rows->tile.size(); ++axis)
      tiles *= tegula::ceil_div(steps[index].axes[axis].extent, rows->tile[axis]);
    if (tiles > most_tiles_in_turn) return std::nullopt;
  }
  scheduled.division.parts = assign_tasks(steps, scheduled.nest.value());
  return scheduled;
}

// Whether each task has all that it reads of the other stages' results: the prologue's rows, or its own columns.
bool keeps_to_its_tasks(const ScheduledKernel& scheduled) {
  const std::vector<Step>& stages = scheduled.stages;
  const size_t prologue = scheduled.nest.value().prologue;
  for (size_t maker = 0; maker < stages.size(); ++maker)
    for (size_t made = 0; made < stages[maker].arguments.size(); ++made)
      for (size_t reader = maker + 1; stages[maker].writes(made) && reader < stages.size(); ++reader)
        for (size_t read = 0; read < stages[reader].arguments.size(); ++read) {
          if (stages[reader].arguments[read].storage != stages[maker].arguments[made].storage) continue;
          const bool has_same_columns = read > 0 && stages[reader].space == stages[maker].space;
          if (!scheduled.is_in_scratch(reader, read) || !(maker < prologue ? read == 0 : has_same_columns))
            return false;
        }
  return true;
}

// Gives each matmul's schedule the width that makes one tile of it for each task. Says whether there is one.
bool share_columns(ScheduledKernel& scheduled, const Target& target) {
  const size_t prologue = scheduled.nest.value().prologue;
  const std::span matmuls = std::span(scheduled.stages).subspan(prologue);
  const auto schedule = [&](size_t index) -> MatmulSchedule& {
    return std::get<MatmulSchedule>(scheduled.schedules[prologue + index]);
  };
  int64_t& tasks = scheduled.division.parts;
  // Tensor cores fix the width for quantised weights.
  if (matmuls[0].fused.anchor() == Op::block_scaled_matmul) {
    tasks = tegula::ceil_div(columns_of(matmuls[0]), schedule(0).columns.size);
    return std::ranges::all_of(matmuls, [&](const Step& each) { return each.space == matmuls[0].space; });
  }
  const int64_t depth = schedule(0).depth.size;
  const auto width_of = [&](const Step& stage) {
    return static_cast<int64_t>(std::bit_ceil<uint64_t>(tegula::ceil_div(columns_of(stage), tasks)));
  };
  const auto columns_in_task = [&] {
    int64_t total = 0;
    for (const Step& stage : matmuls) total += width_of(stage);
    return total;
  };
  const int64_t widest = columns_of(std::ranges::max(matmuls, {}, columns_of));
  const auto fits = [&] { return columns_in_task() * depth <= most_weights_in_task; };
  for (int64_t width = widest_stream; width >= 1; width /= 2) {
    tasks = tegula::ceil_div(widest, width);
    if (fits() && tasks >= target.clusters) break;
  }
  for (size_t index = 0; index < matmuls.size(); ++index) schedule(index).columns = {width_of(matmuls[index])};
  return fits();
}

std::optional<ScheduledKernel> streams(std::span<const Step> steps, const Target& target, const Merge& merge_part) {
  const size_t prologue = steps[0].fused.family ? 0 : 1;
  const Step& first = steps[prologue];
  const auto is_sibling = [&](const Step& step) {
    return step.is_matmul() && !step.is_batched() && step.fused.anchor() == first.fused.anchor() &&
           step.arguments[0] == first.arguments[0];
  };
  if (!std::ranges::all_of(steps.subspan(prologue), is_sibling) || first.axes[0].extent > most_streamed_rows ||
      (prologue > 0 && steps[0].arguments.size() > most_prologue_arguments))
    return std::nullopt;
  Merged merged = merge_part(steps);
  if (!merged.obstacle.empty() || merged.nest.outer != 0) return std::nullopt;
  merged.nest.tasks = Nest::Tasks::streams;
  merged.nest.prologue = prologue;
  merged.nest.tallest_band = first.axes[0].extent;
  ScheduledKernel scheduled = with_own_schedules(std::move(merged.stages), std::move(merged.nest), target);
  const auto is_stream = [](const Schedule& schedule) { return std::get<MatmulSchedule>(schedule).streams; };
  if (!std::ranges::all_of(std::span(scheduled.schedules).subspan(prologue), is_stream) ||
      !keeps_to_its_tasks(scheduled) || !share_columns(scheduled, target))
    return std::nullopt;

  Nest& nest = scheduled.nest.value();
  for (size_t index = 0; prologue > 0 && index < steps[0].arguments.size(); ++index)
    nest.stages[0].arguments[index + 1].is_stored_once = steps[0].writes(index) && !scheduled.is_in_scratch(0, index);
  for (Nest::Intermediate& scratch : nest.scratches)
    if (scratch.maker >= prologue)
      scratch.row = {std::get<MatmulSchedule>(scheduled.schedules[scratch.maker]).columns.size};
  // Without a scratch, the row-wise step only happens to come before the matmuls.
  const bool is_linked = prologue == 0 || scheduled.is_in_scratch(prologue, 0);
  return is_linked ? std::optional(std::move(scheduled)) : std::nullopt;
}

}  // namespace

std::optional<ScheduledKernel> gpu_nest(std::span<const Step> steps, const Target& target, const Merge& merge_part) {
  size_t arguments = 0;
  for (const Step& step : steps) arguments += step.arguments.size();
  if (arguments > most_arguments) return std::nullopt;
  return steps.back().is_matmul() ? streams(steps, target, merge_part) : in_turn(steps, target);
}

}  // namespace tegula::graph
