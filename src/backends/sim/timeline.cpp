// What the cores share: the placing of tasks, and DRAM.

#include "backends/sim/timeline.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace tegula::sim {
namespace {

constexpr Cycles never = std::numeric_limits<Cycles>::infinity();

// How many of a buffer's first `bytes` lie in the channel.
int64_t bytes_in_channel(const Chip::Dram& dram, int64_t channel, int64_t bytes) {
  const int64_t period = dram.interleave_bytes * dram.channels;
  return (bytes / period * dram.interleave_bytes) +
         std::clamp<int64_t>((bytes % period) - (channel * dram.interleave_bytes), 0, dram.interleave_bytes);
}

// After the start, if nothing else is in the way.
Cycles flowing_cycles(const Chip::Rate& rate, int64_t bytes, int64_t rows) {
  return (static_cast<double>(bytes) / rate.bytes_per_cycle) + (static_cast<double>(rows - 1) * rate.row_cycles);
}

}  // namespace

void count_move(Counts& counts, const Footprint& to, const Footprint& from) {
  counts(Counter::bytes_read, from.space) += std::min(from.bytes, to.bytes);
  counts(Counter::bytes_written, to.space) += to.bytes;
}

Cycles whole_cycles(Cycles duration) {
  constexpr Cycles rounding_error = 1.0 / 1024;
  return std::ceil(duration - rounding_error);
}

Timeline::Timeline(const Chip& chip)
    : chip_(chip),
      channels_(static_cast<size_t>(chip.dram.channels), Channel(chip.dram.bytes_per_cycle / chip.dram.channels)) {
  for (int number = 0; number < chip.clusters * chip.cores_per_cluster; ++number) cores_.emplace_back(*this, number);
}

void Timeline::start_launch(Cycles ready) {
  for (Core& core : cores_) core.running_ = false;
  launch_ = {ready, ready + chip_.launch_cycles, {}};
  placed_any_ = false;
}

void Timeline::start_phase() {
  phase_ready_ = launch_.end;
  next_start_ = never;
  for (Core& core : cores_) core.cache_lines_.clear();
}

std::vector<Core*> Timeline::place(int clusters, int cores_in_each) {
  // A unit is what is taken whole: a cluster for a gang, else a core.
  const size_t unit = clusters > 0 ? static_cast<size_t>(chip_.cores_per_cluster) : 1;
  const auto wanted = static_cast<size_t>(std::max(clusters, 1));
  std::vector<std::pair<Cycles, size_t>> idle;  // since when, and its first core
  for (size_t first = 0; first < cores_.size(); first += unit) {
    Cycles free = phase_ready_;
    for (const Core& core : std::span(cores_).subspan(first, unit))
      free = std::max(free, core.running_ ? never : core.now_);
    if (free != never) idle.emplace_back(free, first);
  }
  next_start_ = never;
  if (idle.size() < wanted) return {};
  std::ranges::sort(idle);
  idle.resize(wanted);
  const Cycles start = idle.back().first;
  if (runs_before(start)) {
    next_start_ = start;
    return {};
  }

  if (!std::exchange(placed_any_, true)) launch_.start = start - chip_.launch_cycles;
  std::ranges::sort(idle, {}, &std::pair<Cycles, size_t>::second);
  std::vector<Core*> placed;
  for (const auto& [free, first] : idle)
    for (Core& core : std::span(cores_).subspan(first, static_cast<size_t>(cores_in_each))) {
      core.start(start, clusters > 0);
      placed.push_back(&core);
    }
  return placed;
}

bool Timeline::runs_before(Cycles time) const {
  return std::ranges::any_of(cores_, [&](const Core& core) { return core.running_ && core.now_ < time; });
}

bool Timeline::is_ahead(const Core& core) const { return next_start_ < core.now_ || runs_before(core.now_); }

void Timeline::barrier(std::span<Core* const> cores) const {
  Cycles last = 0;
  for (const Core* core : cores) last = std::max(last, core->now_);
  for (Core* core : cores) {
    core->wait(last, Activity::barrier);
    core->issue(chip_.barrier_cycles, Activity::barrier);
  }
}

void Timeline::finish(Core& core) {
  core.wait(core.bodies_end_, Activity::async);
  core.wait(std::ranges::max(core.engines_free_));
  if (recorder != nullptr) recorder->end_task(core.number_, core.now_);
  core.running_ = false;
  launch_.end = std::max(launch_.end, core.now_);
  launch_.counts += core.counts_;
  if (!core.in_gang_) return;
  // A gang holds the whole cluster until its last task there ends.
  const auto size = static_cast<size_t>(chip_.cores_per_cluster);
  for (Core& other : std::span(cores_).subspan(static_cast<size_t>(core.cluster()) * size, size))
    if (!other.running_) other.now_ = std::max(other.now_, core.now_);
}

Timing Timeline::finish_launch() {
  launch_.counts(Counter::cycles) = std::llround(launch_.end - launch_.start);
  return launch_;
}

Timing Timeline::host_copy(const Footprint& to, const Footprint& from, Cycles ready) {
  Timing timing;
  Cycles& engine_free = to.space == Space::chip ? chip_writer_free_ : dram_writer_free_;
  timing.start = std::max(ready, engine_free);
  timing.end = engine_free = move(to, from, chip_.host_copy, -1, timing.start);
  count_move(timing.counts, to, from);
  timing.counts(Counter::cycles) = std::llround(timing.end - timing.start);
  return timing;
}

Timing Timeline::cross_link(const Footprint& to, const Footprint& from, bool pinned, Cycles ready) {
  const bool is_upload = to.bytes > 0;
  const Footprint& place = is_upload ? to : from;
  Cycles duration = 0;
  if (chip_.link) {
    const Chip::Rate& rate = pinned ? chip_.link->pinned : chip_.link->pageable;
    duration = rate.start_cycles + whole_cycles(flowing_cycles(rate, place.bytes, place.rows));
  }
  Timing timing;
  Cycles& engine_free = is_upload ? upload_free_ : download_free_;
  timing.start = std::max(ready, engine_free);
  timing.end = engine_free = timing.start + duration;
  timing.counts(is_upload ? Counter::bytes_written : Counter::bytes_read, place.space) = place.bytes;
  timing.counts(Counter::cycles) = std::llround(duration);
  return timing;
}

void Timeline::forget_before(Cycles time) {
  for (Channel& channel : channels_) channel.forget_before(time);
}

Cycles Timeline::move(const Footprint& to, const Footprint& from, const Chip::Rate& rate, int cluster, Cycles start) {
  start += rate.start_cycles;
  if (to.bytes == 0) return start;
  // Beside DRAM's rows, those on chip cost nothing.
  const bool uses_dram = is_in_dram(to.space) || is_in_dram(from.space);
  int64_t rows = 1;
  for (const Footprint* side : {&to, &from})
    if (is_in_dram(side->space) == uses_dram) rows = std::max(rows, side->rows);
  const Cycles alone = flowing_cycles(rate, to.bytes, rows);
  Cycles duration = alone;
  for (const Footprint* side : {&to, &from})
    if (is_in_dram(side->space) && side->bytes > 0)
      duration = std::max(duration, through_dram(*side, alone, cluster, start) - start);
  return start + whole_cycles(duration);
}

// The bytes are spread evenly over the time that the copy would take alone, and over the addresses that it spans.
Cycles Timeline::through_dram(const Footprint& place, Cycles alone, int cluster, Cycles start) {
  const Chip::Dram& dram = chip_.dram;
  const int64_t span = place.span > 0 ? place.span : place.bytes;
  Cycles end = start;
  for (int64_t channel = 0; channel < dram.channels; ++channel) {
    int64_t part = bytes_in_channel(dram, channel, place.first + span) - bytes_in_channel(dram, channel, place.first);
    if (place.space == Space::spill) part = channel == channel_of(place, cluster) ? span : 0;
    if (part == 0) continue;
    const double bytes = static_cast<double>(place.bytes) * static_cast<double>(part) / static_cast<double>(span);
    Channel& booked = channels_[static_cast<size_t>(channel)];
    end = std::max(end, is_far(channel, cluster) ? booked.book(start + dram.far_cycles, bytes,
                                                               std::min(bytes / alone, dram.far_bytes_per_cycle))
                                                 : booked.book(start, bytes, bytes / alone));
  }
  return end;
}

int64_t Timeline::near_channel(int cluster) const { return int64_t{cluster} * chip_.dram.channels / chip_.clusters; }

int64_t Timeline::channel_of(const Footprint& place, int cluster) const {
  if (place.space == Space::spill) return near_channel(cluster);
  return place.first / chip_.dram.interleave_bytes % chip_.dram.channels;
}

bool Timeline::is_far(int64_t channel, int cluster) const { return cluster >= 0 && channel != near_channel(cluster); }

}  // namespace tegula::sim
