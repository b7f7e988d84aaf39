#include "backends/sim/recorder.hpp"

#include <numeric>

namespace tegula::sim {
namespace {

using runtime::profile::Interior;

constexpr size_t most_spans = 40'000;
constexpr std::string_view activity_names[] = {"scalar code",           "vector and matrix ops", "waiting for a copy",
                                               "waiting for an async",  "waiting for an engine", "waiting at a barrier",
                                               "scalar access to DRAM", "starting a task",       "without a task"};

}  // namespace

Recorder::Recorder(const Chip& chip, const Lowered& lowered) : chip_(chip), lowered_(lowered) {}

Interior::Line& Recorder::line_of(const ir::Op* op) {
  const Location location = op != nullptr ? op->location : Location();
  return lines_.try_emplace({location.file, location.line}, Interior::Line{location}).first->second;
}

void Recorder::count(const ir::Op* op, Activity activity, Cycles cycles) {
  cycles_.at(static_cast<size_t>(activity)) += cycles;
  if (activity == Activity::scalar) line_of(op).working += cycles;
  else if (activity != Activity::computing) line_of(op).stalled += cycles;
}

void Recorder::spend(int core, const ir::Op* op, Activity activity, Cycles from, Cycles to) {
  if (to <= from) return;
  count(op, activity, to - from);
  if (const auto live = lowered_.live_bytes.find(op); live != lowered_.live_bytes.end())
    note_occupancy(core, live->second, from);
  if (activity == Activity::computing) return;
  const bool is_stall = activity != Activity::scalar;
  draw({core, "core", is_stall ? "stall" : "scalar", activity_names[static_cast<size_t>(activity)],
        is_stall && op != nullptr ? op->location : Location(), microseconds(from), microseconds(to)},
       chip_.engines.size());
}

void Recorder::occupy(int core, const ir::Op* op, size_t engine, bool is_copy, Cycles from, Cycles to) {
  (is_copy ? line_of(op).copying : line_of(op).working) += to - from;
  const std::string_view computation = op->code == ir::Opcode::mma ? "mma" : "vector ops";
  draw({core, chip_.engines[engine], is_copy ? "copy" : "compute", is_copy ? "copy" : computation, op->location,
        microseconds(from), microseconds(to)},
       engine);
}

void Recorder::end_task(int core, Cycles time) { note_occupancy(core, {}, time); }

// Computations of one line that follow at once make one span. Copies stay apart, so that they can be counted.
void Recorder::draw(Interior::Span span, size_t lane) {
  interior_.lacks_spans = interior_.spans.size() >= most_spans;
  if (interior_.lacks_spans) return;
  const auto [last, is_first] = last_spans_.try_emplace({span.core, lane});
  if (!is_first && span.category != "copy") {
    Interior::Span& before = interior_.spans[last->second];
    if (before.end == span.start && before.name == span.name && before.location.line == span.location.line) {
      before.end = span.end;
      return;
    }
  }
  last->second = interior_.spans.size();
  interior_.spans.push_back(span);
}

void Recorder::note_occupancy(int core, const SpaceBytes& bytes, Cycles time) {
  if (first_core_ < 0) first_core_ = core;
  if (core != first_core_ || (interior_.lacks_spans && bytes != SpaceBytes())) return;
  for (size_t space = 0; space < bytes.size(); ++space) {
    if (bytes[space] == occupied_[space] || is_in_dram(static_cast<Space>(space))) continue;
    interior_.occupancy.push_back({microseconds(time), space_names[space], bytes[space]});
    interior_.capacities[space_names[space]] = chip_.memories[space].bytes;
  }
  occupied_ = bytes;
}

Interior Recorder::finish(Cycles start, Cycles end) {
  const Cycles all = (end - start) * chip_.clusters * chip_.cores_per_cluster;
  cycles_.back() = std::max(all - std::reduce(cycles_.begin(), cycles_.end()), 0.0);
  for (size_t activity = 0; activity < cycles_.size(); ++activity)
    interior_.cycles.emplace_back(activity_names[activity], cycles_[activity]);
  for (const auto& [place, line] : lines_)
    if (line.location.line != 0) interior_.lines.push_back(line);
  return std::move(interior_);
}

runtime::profile::Limits limits_of(const Chip& chip) {
  const double hertz = chip.clock_mhz * 1e6, cores = chip.clusters * chip.cores_per_cluster;
  runtime::profile::Limits limits{{}, chip.dram.bytes_per_cycle * hertz};
  for (const DType type : all_dtypes) {
    const int64_t multiply_adds =
        std::max(chip.matrix.multiply_adds.at(static_cast<size_t>(type)), chip.vector.bytes_per_cycle / bytes_of(type));
    limits.operations_per_second[type] = 2 * static_cast<double>(multiply_adds) * cores * hertz;
  }
  return limits;
}

}  // namespace tegula::sim
