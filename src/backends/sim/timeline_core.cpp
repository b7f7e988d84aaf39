// One core's clock, engines, cache and counters.

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/sim/costs.hpp"
#include "backends/sim/timeline.hpp"

namespace tegula::sim {

Core::Core(Timeline& timeline, int number)
    : timeline_(timeline), chip_(timeline.chip_), number_(number), engines_free_(chip_.engines.size()) {}

void Core::start(Cycles time, bool in_gang) {
  running_ = true;
  in_gang_ = in_gang;
  in_async_ = false;
  op_ = nullptr;
  now_ = started_ = time;
  wait(time + chip_.task_cycles, Activity::task_start);
  counts_ = {};
}

void Core::issue(Cycles cycles, Activity activity) {
  ++counts_(Counter::instructions);
  wait(now_ + cycles, activity);
}

// There is one scalar unit, so what an async body asks of it also holds up the ordinary ops.
void Core::issue_scalar(Cycles cycles, Activity activity) {
  ++counts_(Counter::scalar_ops);
  issue(cycles, activity);
  resume_ += cycles;
  if (in_async_ && timeline_.recorder != nullptr) timeline_.recorder->count(op_, activity, cycles);
}

void Core::occupy(size_t engine, Cycles cycles) {
  wait(engines_free_[engine], Activity::engine);
  if (timeline_.recorder != nullptr) timeline_.recorder->occupy(number_, op_, engine, false, now_, now_ + cycles);
  issue(cycles, Activity::computing);
  engines_free_[engine] = now_;
}

void Core::compute(const ir::Op& op) {
  const Cost cost = cost_of(chip_, op);
  switch (cost.unit) {
    case Cost::Unit::none: return;
    case Cost::Unit::scalar: return issue_scalar(cost.cycles);
    case Cost::Unit::vector:
      counts_(Counter::vector_bytes) += cost.work;
      occupy(chip_.vector.engine, cost.cycles);
      break;
    case Cost::Unit::matrix:
      counts_(Counter::multiply_adds) += cost.work;
      occupy(chip_.matrix.engine, cost.cycles);
      break;
  }
  counts_(Counter::bytes_read, Space::core) += cost.core_bytes_read;
  counts_(Counter::bytes_read, Space::weight) += cost.weight_bytes_read;
  counts_(Counter::bytes_written, Space::core) += cost.core_bytes_written;
}

void Core::tile_access(const Footprint& place, bool writes, bool in_place) {
  if (in_place) return;
  const Footprint temporary{.bytes = place.bytes};
  const Footprint& to = writes ? place : temporary;
  const Footprint& from = writes ? temporary : place;
  const bool is_local = place.space == Space::core || place.space == Space::weight;
  if (!is_local && chip_.can_copy(from.space, to.space)) return wait(copy(to, from, 0));
  count_move(counts_, to, from);
  occupy(chip_.vector.engine, vector_cycles(chip_, place.bytes));
}

void Core::scalar_access(const Footprint& place, bool writes) {
  if (place.bytes == 0) return issue_scalar(chip_.scalar.index_cycles);
  counts_(writes ? Counter::bytes_written : Counter::bytes_read, place.space) += place.bytes;
  Cycles cycles = chip_.memory(place.space).scalar_cycles;
  if (!is_in_dram(place.space)) return issue_scalar(cycles);
  if (chip_.cache && !misses_cache(place)) return issue_scalar(chip_.cache->hit_cycles);

  const int64_t channel = timeline_.channel_of(place, cluster());
  if (chip_.cache) {
    ++counts_(Counter::cache_misses);
    const auto line = static_cast<double>(chip_.cache->line_bytes);
    const Cycles end = timeline_.channels_[static_cast<size_t>(channel)].book(now_, line, line / cycles);
    cycles = std::max(cycles, whole_cycles(end - now_));
  }
  issue_scalar(cycles + (timeline_.is_far(channel, cluster()) ? chip_.dram.far_cycles : 0), Activity::dram);
}

bool Core::misses_cache(const Footprint& place) {
  const Chip::Cache& cache = *chip_.cache;
  if (cache_lines_.empty()) cache_lines_.resize(static_cast<size_t>(cache.bytes / cache.line_bytes));
  const int64_t sets = std::ssize(cache_lines_) / cache.ways;
  const Line line{place.space, place.buffer, place.first / cache.line_bytes};
  const auto set = cache_lines_.begin() + (line.number % sets * cache.ways);
  const auto replaced = std::find(set, set + cache.ways - 1, line);
  const bool misses = std::exchange(*replaced, line) != line;
  std::rotate(set, replaced, replaced + 1);
  return misses;
}

Cycles Core::copy(const Footprint& to, const Footprint& from, Cycles after) {
  const Chip::Route& route = chip_.route(from.space, to.space).value();
  issue(0, Activity::scalar);
  count_move(counts_, to, from);
  Cycles& free = engines_free_[route.engine];
  const Cycles start = std::max({now_, after, free});
  free = timeline_.move(to, from, route.rate, cluster(), start);
  if (timeline_.recorder != nullptr) timeline_.recorder->occupy(number_, op_, route.engine, true, start, free);
  return free;
}

void Core::begin_async(Cycles after) {
  resume_ = now_;
  in_async_ = true;
  wait(after);
}

Cycles Core::end_async() {
  bodies_end_ = std::max(bodies_end_, now_);
  in_async_ = false;
  return std::exchange(now_, resume_);
}

void Core::wait(Cycles until, Activity why) {
  if (timeline_.recorder != nullptr && !in_async_) timeline_.recorder->spend(number_, op_, why, now_, until);
  now_ = std::max(now_, until);
}

int64_t Core::counter(Counter which, Space space) const {
  return which == Counter::cycles ? std::llround(now_ - started_) : counts_(which, space);
}

}  // namespace tegula::sim
