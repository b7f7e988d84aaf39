#pragma once

// Notes for the profiler where the cycles of one launch go.

#include <map>

#include "backends/sim/chip.hpp"
#include "backends/sim/pipeline.hpp"
#include "runtime/profile.hpp"

namespace tegula::sim {

// What a core's ordinary ops spend a cycle on. All but the first two are stalls.
enum class Activity : std::uint8_t { scalar, computing, copy, async, engine, barrier, dram, task_start, idle };

class Recorder {
 public:
  Recorder(const Chip& chip, const Lowered& lowered);

  void spend(int core, const ir::Op* op, Activity activity, Cycles from, Cycles to);
  // An async's scalar ops hold up the ordinary ones, but at no time that could be drawn.
  void count(const ir::Op* op, Activity activity, Cycles cycles);
  void occupy(int core, const ir::Op* op, size_t engine, bool is_copy, Cycles from, Cycles to);
  void end_task(int core, Cycles time);
  runtime::profile::Interior finish(Cycles start, Cycles end);

 private:
  void draw(runtime::profile::Interior::Span span, size_t lane);
  void note_occupancy(int core, const SpaceBytes& bytes, Cycles time);
  runtime::profile::Interior::Line& line_of(const ir::Op* op);
  double microseconds(Cycles time) const { return time / chip_.clock_mhz; }

  const Chip& chip_;
  const Lowered& lowered_;
  runtime::profile::Interior interior_;
  std::array<Cycles, static_cast<size_t>(Activity::idle) + 1> cycles_{};
  std::map<std::pair<std::string_view, int>, runtime::profile::Interior::Line> lines_;
  std::map<std::pair<int, size_t>, size_t> last_spans_;  // by core and lane
  int first_core_ = -1;
  SpaceBytes occupied_{};
};

// The most that the chip's file allows.
runtime::profile::Limits limits_of(const Chip& chip);

}  // namespace tegula::sim
