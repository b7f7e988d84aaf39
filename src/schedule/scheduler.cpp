// A chain of steps can be cut into kernels in exponentially many ways. But a kernel's time depends on what came before
// it only through where its input lies: in the core that will read it, or in another. So dynamic programming over the
// chain's prefixes finds a good cut, trying each last kernel of up to `most_stages` steps.
//
// A kernel of one step takes its family's best candidate. A nest tries several heights of its band of rows. Taller
// bands use each weight for more rows, and shorter ones keep what passes between the stages in a nearer cache.
//
// No choice here changes the order of any sum, so none changes a result.

#include "schedule/scheduler.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "base/settings.hpp"
#include "base/shape.hpp"
#include "schedule/gpu_nests.hpp"

namespace tegula::graph {
namespace {

using kernels::Division;
using kernels::Nest;

constexpr size_t most_stages = 6;
constexpr size_t all = std::numeric_limits<size_t>::max();
constexpr double never = std::numeric_limits<double>::infinity();
// A store to a line that the core does not have fetches it, and later writes it back.
constexpr double store_penalty = 1.5;
// A nest has code of its own to compile, and fewer tasks to even out a thread that is held up.
constexpr double nest_penalty = 1.01;
constexpr int64_t largest_scratch = int64_t{1} << 22;  // in elements

bool has_caches(const Target& target) { return target.kind != DeviceKind::gpu && target.kind != DeviceKind::sim; }

bool is_constant(const Tensor& tensor) { return tensor.storage->kind == Storage::Kind::constant; }
int64_t rows_of(const Merged& merged) { return merged.stages.back().axes[merged.nest.outer].extent; }

int64_t outer_count(const Merged& merged) {
  return product(std::span(merged.stages.back().space).first(merged.nest.outer)).evaluate({});
}

bool reads(const Step& step, const Tensor& tensor) {
  for (size_t index = 0; index < step.arguments.size(); ++index)
    if (!step.writes(index) && step.arguments[index].storage == tensor.storage) return true;
  return false;
}

// Tasks divide each stage's columns, so a stage can read another's result only if their columns are the same.
bool are_side_by_side(const Merged& merged) {
  const auto suits = [&](const Step& stage) {
    for (const Step& earlier : std::span(merged.stages.data(), &stage))
      for (size_t index = 0; index < earlier.arguments.size(); ++index)
        if (earlier.writes(index) && earlier.space != stage.space && reads(stage, earlier.arguments[index]))
          return false;
    return stage.is_matmul() && stage.arguments[0] == merged.stages[0].arguments[0];
  };
  return merged.nest.outer == 0 && std::ranges::all_of(merged.stages, suits);
}

// Outside images the rows may vary from run to run, so a few heights serve them all.
int64_t band_class(int64_t rows) { return rows == 1 ? 1 : rows <= 48 ? 48 : rows <= 102 ? 102 : 204; }

// Of the axes that the stage's template sees.
std::vector<kernels::RowAxis> axes_in_band(const Nest& nest, const Step& stage, int64_t rows) {
  std::vector<kernels::RowAxis> axes(stage.axes.begin() + nest.outer, stage.axes.end());
  axes[0] = {.extent = rows, .fixed = nest.images || !stage.fused.anchor()};
  if (nest.images) axes.insert(axes.begin(), kernels::RowAxis{});
  return axes;
}

void keep_best(std::vector<ScheduledKernel>& choices, size_t most) {
  std::ranges::stable_sort(choices, {}, [](const ScheduledKernel& scheduled) { return scheduled.prediction.cycles; });
  if (choices.size() > most) choices.erase(choices.begin() + static_cast<std::ptrdiff_t>(most), choices.end());
}

}  // namespace

Scheduler::Scheduler(KernelLibrary& kernels, const Device& device, double weight_bytes, bool merges, Merge merge_part)
    : kernels_(kernels),
      target_(device.target()),
      threads_(device.threads()),
      weight_bytes_(weight_bytes),
      merges_(merges && target_.kind != DeviceKind::sim),
      merge_part_(std::move(merge_part)) {
  if (const std::string seed = environment_text("TEGULA_SCHEDULE_SEED");
      !seed.empty() && target_.kind != DeviceKind::sim)
    random_.emplace(std::strtoul(seed.c_str(), nullptr, 10));
}

double Scheduler::noise() { return random_ ? std::exp(std::uniform_real_distribution(-2.0, 2.0)(*random_)) : 1; }

double Scheduler::first_touch(const Step& step, size_t argument, double activation_bytes, bool is_at_hand) const {
  if (is_constant(step.arguments[argument])) return kernels::fetch_cycles(weight_bytes_, target_);
  const double cycles = kernels::fetch_cycles(activation_bytes / threads_, target_);
  if (step.writes(argument)) return store_penalty * cycles;
  return is_at_hand || threads_ == 1 ? cycles : std::max(cycles, kernels::from_shared_cache);
}

// A family chooses a scratchpad's tiles by how much memory each core has. The alternatives are its choices for less.
std::vector<ScheduledKernel> Scheduler::on_accelerator(const Step& step, size_t most) const {
  std::vector<ScheduledKernel> choices;
  const auto add = [&](ScheduledKernel next) {
    if (std::ranges::count(choices, next.schedules, &ScheduledKernel::schedules) == 0)
      choices.push_back(std::move(next));
  };
  if (target_.kind == DeviceKind::gpu) {
    for (const auto& [schedule, prediction] : on_gpu(step, target_))
      if (choices.size() < most) add({.stages = {step}, .schedules = {schedule}, .prediction = prediction});
    return choices;
  }
  for (const int64_t share : {1, 2, 4})
    if (choices.size() < most) add(kernels_.fit(step, target_.capacity(Space::core) / share));
  return choices;
}

std::vector<ScheduledKernel> Scheduler::alone(const Step& step, bool is_at_hand, size_t most) const {
  if (!has_caches(target_)) return on_accelerator(step, most);
  double activation_bytes = 0;
  for (const Tensor& tensor : step.arguments) activation_bytes += is_constant(tensor) ? 0 : bytes_in(tensor);
  std::vector<kernels::Traffic> traffic;
  for (size_t index = 0; index < step.arguments.size(); ++index)
    traffic.push_back({bytes_in(step.arguments[index]), first_touch(step, index, activation_bytes, is_at_hand)});
  std::vector<ScheduledKernel> choices;
  for (auto& [schedule, prediction] : candidates({step, step.axes, footprint_of(step, traffic)}, target_, threads_)) {
    prediction.cycles += kernels::phase_cycles(threads_);
    if (choices.size() < most) choices.push_back({.stages = {step}, .schedules = {schedule}, .prediction = prediction});
  }
  return choices;
}

// Tasks come in multiples of the threads. A strip of bands saves making the rows that they share twice.
std::vector<Division<int64_t>> Scheduler::divisions(const Merged& merged) const {
  const int64_t rows = rows_of(merged), outer = outer_count(merged);
  const int64_t multiple = outer >= 8 * threads_ ? 1 : threads_ / std::gcd<int64_t>(outer, threads_);
  int64_t patch = 1;
  for (const Step& stage : merged.stages) patch = std::max(patch, stage.fused.window().winograd);
  std::vector<Division<int64_t>> found;
  for (const int64_t limit : merged.nest.images ? Shape{32, 16, 8, 4, 2, 1} : Shape{204, 102, 48, 12}) {
    const int64_t count = round_up(tegula::ceil_div(rows, limit), multiple);
    for (const int64_t strips : merged.nest.window ? Shape{multiple, std::min(4 * multiple, count)} : Shape{count}) {
      const int64_t strip = round_up(tegula::ceil_div(rows, strips), patch);
      const int64_t band = round_up(kernels::even_share(strip, limit), patch);
      const auto is_same = [&](const Division<int64_t>& other) { return other.band == band && other.strip == strip; };
      if (std::ranges::none_of(found, is_same)) found.push_back({band, strip, 1});
    }
  }
  return found;
}

ScheduledKernel Scheduler::in_bands(const Merged& merged, Division<int64_t> division, bool is_at_hand) const {
  ScheduledKernel scheduled{.stages = {}, .schedules = {}, .nest = merged.nest, .division = division};
  Nest& nest = *scheduled.nest;
  nest.tallest_band = nest.images ? division.band : band_class(division.band);
  const int64_t rows = rows_of(merged), strips = tegula::ceil_div(rows, division.strip);
  const auto bands_in_strip = double(tegula::ceil_div(division.strip, division.band));
  const auto tasks = double(outer_count(merged) * strips);
  const double bands =
      bands_in_strip * tasks * kernels::busiest_share(tasks, double(rows) / double(strips * division.strip), threads_);
  const double band_share = double(division.strip) / bands_in_strip / double(rows * outer_count(merged));

  double activation_bytes = 0, in_band = 0;  // what a core goes through between two bands
  for (size_t scratch = 0; scratch < nest.scratches.size(); ++scratch) {
    const int64_t elements = element_count(nest.shape_of(scratch));
    if (elements > largest_scratch) scheduled.prediction.cycles = never;
    in_band += double(elements * bytes_of(nest.scratches[scratch].type) * division.band) / double(nest.tallest_band);
  }
  const auto share_of = [&](size_t stage, size_t index) {
    const Nest::Part part = nest.stages[stage].arguments[index + 1].part;
    if (part == Nest::Part::whole || is_constant(merged.stages[stage].arguments[index])) return 1.0;
    return part == Nest::Part::batch && !nest.images ? 1 / double(outer_count(merged)) : band_share;
  };
  for (size_t stage = 0; stage < merged.stages.size(); ++stage)
    for (size_t index = 0; index < merged.stages[stage].arguments.size(); ++index) {
      const Tensor& tensor = merged.stages[stage].arguments[index];
      if (scheduled.is_in_scratch(stage, index)) continue;
      in_band += bytes_in(tensor) * share_of(stage, index);
      activation_bytes += is_constant(tensor) ? 0 : bytes_in(tensor);
    }

  const double scratch_cycles = kernels::fetch_cycles(in_band, target_);
  for (size_t stage = 0; stage < merged.stages.size(); ++stage) {
    const Step& step = merged.stages[stage];
    std::vector<kernels::Traffic> traffic;
    for (size_t index = 0; index < step.arguments.size(); ++index) {
      const Tensor& tensor = step.arguments[index];
      double cycles = scheduled.is_in_scratch(stage, index) ? scratch_cycles
                                                            : first_touch(step, index, activation_bytes, is_at_hand);
      if (is_constant(tensor))
        cycles = std::lerp(kernels::fetch_cycles(in_band, target_), cycles, 1 / std::max(bands, 1.0));
      traffic.push_back({bytes_in(tensor) * share_of(stage, index), cycles});
    }
    const bool is_window = nest.window && nest.window->stage == stage;
    const int64_t stride = nest.runs_ahead(stage) ? nest.stages[nest.window->stage].stride : 1;
    const int64_t height = step.fused.anchor() ? division.band * stride : std::min(nest.rows_of(stage), int64_t{48});
    for (kernels::Traffic& each : traffic) each.bytes *= double(height) / double(division.band * stride);
    const Candidate best =
        candidates({step, axes_in_band(nest, step, height), footprint_of(step, traffic), is_window}, target_, 1)[0];
    scheduled.schedules.push_back(best.schedule);
    const double halo = nest.runs_ahead(stage) && strips > 1 ? double(nest.window->reach - stride) / 2 : 0;
    const double made = double(division.strip * stride) + halo;
    scheduled.prediction.cycles += best.prediction.cycles * bands / bands_in_strip * made / double(height);
  }
  return scheduled;
}

ScheduledKernel Scheduler::side_by_side(const Merged& merged) const {
  const int64_t rows = rows_of(merged);
  ScheduledKernel scheduled{
      .stages = {}, .schedules = {}, .nest = merged.nest, .division = {rows, rows, threads_}, .prediction = {0, false}};
  scheduled.nest->tasks = Nest::Tasks::side_by_side;
  if (!merged.nest.scratches.empty()) scheduled.nest->tallest_band = band_class(rows);
  for (const Step& stage : merged.stages) {
    const std::vector<ScheduledKernel> ways = alone(stage, false, all);
    const auto best = std::ranges::find_if(ways, [&](const ScheduledKernel& way) {
      const auto& tiles = std::get<kernels::MatmulSchedule>(way.schedules[0]);
      return tiles.rows >= rows;
    });
    scheduled.schedules.push_back((best != ways.end() ? *best : ways[0]).schedules[0]);
    scheduled.prediction.cycles +=
        best != ways.end() ? best->prediction.cycles - kernels::phase_cycles(threads_) : never;
  }
  return scheduled;
}

std::vector<ScheduledKernel> Scheduler::nested(const Merged& merged, bool is_at_hand, size_t most) const {
  std::vector<ScheduledKernel> choices;
  for (const Division<int64_t>& division : divisions(merged)) {
    choices.push_back(in_bands(merged, division, is_at_hand));
    choices.back().prediction.cycles *= nest_penalty;
  }
  if (are_side_by_side(merged)) choices.push_back(side_by_side(merged));
  std::erase_if(choices, [](const ScheduledKernel& scheduled) { return scheduled.prediction.cycles == never; });
  keep_best(choices, most);
  for (ScheduledKernel& scheduled : choices) scheduled.prediction.cycles += kernels::phase_cycles(threads_);
  return choices;
}

std::vector<ScheduledKernel> Scheduler::as_one(std::span<const Step> steps, bool is_at_hand) const {
  if (steps.size() == 1) return alone(steps[0], is_at_hand, all);
  if (target_.kind == DeviceKind::gpu) {
    std::optional<ScheduledKernel> nest = gpu_nest(steps, target_, merge_part_);
    return nest ? std::vector{std::move(*nest)} : std::vector<ScheduledKernel>();
  }
  const Merged merged = merge_part_(steps);
  std::vector<ScheduledKernel> choices =
      merged.obstacle.empty() ? nested(merged, is_at_hand, all) : std::vector<ScheduledKernel>();
  for (ScheduledKernel& scheduled : choices) scheduled.stages = merged.stages;
  return choices;
}

// Whatever can share a GPU's kernel gains by it, so each kernel takes all the steps that it can.
std::vector<ScheduledKernel> Scheduler::choose_greedily(std::span<const Step> chain) {
  std::vector<ScheduledKernel> choices;
  for (; !chain.empty(); chain = chain.subspan(choices.back().stages.size())) {
    std::vector<ScheduledKernel> ways;
    for (size_t count = std::min(chain.size(), most_stages); ways.empty(); --count)
      ways = count > 1 ? as_one(chain.first(count)) : alone(chain[0], true, random_ ? all : 1);
    choices.push_back(std::move(ways[random_ ? (*random_)() % ways.size() : 0]));
  }
  return choices;
}

// The best way to run the first n steps ends with some kernel, after the best way to run the steps before that.
std::vector<ScheduledKernel> Scheduler::choose(std::span<const Step> chain) {
  if (merges_ && target_.kind == DeviceKind::gpu) return choose_greedily(chain);
  struct Way {
    int attentions = 0;  // that keep their scores to themselves, which matters more than time
    double cycles = 0;
    size_t first = 0;
    std::optional<ScheduledKernel> last = {};
    std::string with_next = {};  // why the step before it, and the one after, do not merge
  };
  std::vector<Way> ways(chain.size() + 1);
  for (size_t end = 1; end <= chain.size(); ++end)
    for (size_t count = 1; count <= std::min(end, merges_ ? most_stages : 1); ++count) {
      const Way& before = ways[end - count];
      const bool is_at_hand = !before.last || before.last->prediction.splits_rows;
      Merged merged = count > 1 ? merge_part_(chain.subspan(end - count, count)) : Merged{};
      if (count == 2)
        ways[end - 1].with_next = merged.obstacle.empty() ? "apart they are predicted to be faster" : merged.obstacle;
      if (!merged.obstacle.empty()) continue;
      const size_t most = random_ ? all : 1;
      const int attentions = before.attentions + (count > 1 && merged.holds_scores() ? 1 : 0);
      for (ScheduledKernel& scheduled :
           count > 1 ? nested(merged, is_at_hand, most) : alone(chain[end - 1], is_at_hand, most)) {
        const double cycles = before.cycles + scheduled.prediction.cycles * noise();
        Way& best = ways[end];
        if (best.last && std::pair(-attentions, cycles) >= std::pair(-best.attentions, best.cycles)) continue;
        if (count > 1) scheduled.stages = merged.stages;
        best = {attentions, cycles, end - count, std::move(scheduled)};
      }
    }

  std::vector<ScheduledKernel> choices;
  for (size_t end = chain.size(); end > 0; end = ways[end].first) {
    choices.push_back(std::move(ways[end].last.value()));
    if (!ways[end].with_next.empty()) choices.back().declined.push_back(ways[end].with_next);
  }
  std::ranges::reverse(choices);
  return choices;
}

}  // namespace tegula::graph
