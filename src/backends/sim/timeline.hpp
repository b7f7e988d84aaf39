#pragma once

// The timing model. Whoever runs a kernel tells it what each core does, and it keeps the clocks and the counters:
//
//   start_launch
//   for each phase: start_phase, then until all its tasks have finished:
//     if a task or gang is left and `place` gives it cores, start it
//     else go on with the task whose Core::now() is least, among those that are not waiting at a barrier
//   finish_launch
//
// A running task asks `is_ahead` before a copy and before it finishes, and if so gives way. That makes cores meet at
// DRAM in the order of modelled time. Any other order, such as one task after another, still keeps to every rate.

#include <span>
#include <vector>

#include "backends/sim/channel.hpp"
#include "backends/sim/chip.hpp"
#include "backends/sim/recorder.hpp"
#include "ir/ir.hpp"
#include "runtime/backend.hpp"

namespace tegula::sim {

// The part of a memory that an access really touches: not what hangs over an edge. Host addresses stay out of it, as
// they differ from run to run.
struct Footprint {
  Space space = Space::core;
  int64_t bytes = 0;
  int64_t rows = 1;  // contiguous runs
  // These matter only in DRAM.
  int64_t buffer = 0;  // any small number that tells it from the launch's others, such as the parameter's index
  int64_t first = 0;   // the lowest byte, from the buffer's lowest
  int64_t span = 0;    // from there to the end of the highest; 0 means `bytes`
};

using runtime::Counts;

// A copy reads no more than it writes.
void count_move(Counts& counts, const Footprint& to, const Footprint& from);
// Rounds up, but not for a mere error of floating-point arithmetic.
Cycles whole_cycles(Cycles duration);

class Timeline;

// A core while it runs a task. Each op that runs makes one call, but a gather, scatter or atomic makes one an element.
// A token's time is what `copy` or `end_async` returned, and that of several tokens is the greatest, or 0.
class Core {
 public:
  Core(Timeline& timeline, int number);

  int number() const { return number_; }  // on the whole device: cluster * cores_per_cluster + core
  Cycles now() const { return now_; }

  // The op that the calls below are for, as far as a Recorder goes.
  void reach(const ir::Op& op) { op_ = &op; }
  // Any op that has no call of its own below, the yield of each region included.
  void compute(const ir::Op& op);
  // A load or store of more than one element. One that is done in place costs and counts nothing.
  void tile_access(const Footprint& place, bool writes, bool in_place);
  void scalar_access(const Footprint& place, bool writes);
  // Returns its end. The device must have the route.
  Cycles copy(const Footprint& to, const Footprint& from, Cycles after);
  // The ops between the two are the body. Returns its end.
  void begin_async(Cycles after);
  Cycles end_async();
  void wait(Cycles until, Activity why = Activity::copy);
  // Since the task began.
  int64_t counter(Counter which, Space space) const;

 private:
  friend class Timeline;

  struct Line {
    Space space = Space::core;  // which is never cached, so a default Line is empty
    int64_t buffer = 0;
    int64_t number = 0;
    bool operator==(const Line&) const = default;
  };

  int cluster() const { return number_ / chip_.cores_per_cluster; }
  void start(Cycles time, bool in_gang);
  void issue(Cycles cycles, Activity activity);
  void issue_scalar(Cycles cycles, Activity activity = Activity::scalar);
  void occupy(size_t engine, Cycles cycles);
  bool misses_cache(const Footprint& place);

  Timeline& timeline_;
  const Chip& chip_;
  int number_;
  bool running_ = false;
  bool in_gang_ = false;
  bool in_async_ = false;
  const ir::Op* op_ = nullptr;
  Cycles started_ = 0;
  Cycles now_ = 0;     // of the ordinary ops, or of the body inside an async; when idle, since when
  Cycles resume_ = 0;  // where the ordinary ops go on after the async
  Cycles bodies_end_ = 0;
  std::vector<Cycles> engines_free_;
  std::vector<Line> cache_lines_;  // for each set, the most recently used first
  Counts counts_;
};

// What a launch or a host's copy took.
struct Timing {
  Cycles start = 0;
  Cycles end = 0;
  Counts counts;  // summed over the cores, but Counter::cycles is end - start
};

// One for each device: it remembers from launch to launch what is busy until when. Not safe from several threads.
class Timeline {
 public:
  // The chip must outlive it.
  explicit Timeline(const Chip& chip);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  Recorder* recorder = nullptr;  // of the launch that runs, if it has one

  // `ready` is when all that the launch depends on has ended. Drops what a launch that threw has left behind.
  void start_launch(Cycles ready);
  void start_phase();
  // The cores for a gang, cluster by cluster; with no clusters, one core for a lone task. Empty if running tasks must
  // go on first, so never while none runs. The gang must fit the device.
  std::vector<Core*> place(int clusters = 0, int cores_in_each = 1);
  bool is_ahead(const Core& core) const;
  // Once, when all of them have arrived.
  void barrier(std::span<Core* const> cores) const;
  void finish(Core& core);
  Timing finish_launch();

  // A copy or fill by the host, on one engine if it writes chip memory and else on another. A fill reads 0 bytes.
  Timing host_copy(const Footprint& to, const Footprint& from, Cycles ready);
  // An upload or a download, each on an engine of its own. The host's side has 0 bytes.
  Timing cross_link(const Footprint& to, const Footprint& from, bool pinned, Cycles ready);
  // Nothing will be ready before this time any more, as the host's clock has passed it.
  void forget_before(Cycles time);

 private:
  friend class Core;

  // `cluster` is negative for the host, to which no channel is far.
  Cycles move(const Footprint& to, const Footprint& from, const Chip::Rate& rate, int cluster, Cycles start);
  Cycles through_dram(const Footprint& place, Cycles alone, int cluster, Cycles start);
  int64_t near_channel(int cluster) const;
  int64_t channel_of(const Footprint& place, int cluster) const;  // of its first byte
  bool is_far(int64_t channel, int cluster) const;
  bool runs_before(Cycles time) const;

  const Chip& chip_;
  std::vector<Core> cores_;
  std::vector<Channel> channels_;
  Cycles chip_writer_free_ = 0;
  Cycles dram_writer_free_ = 0;
  Cycles upload_free_ = 0;
  Cycles download_free_ = 0;
  Cycles phase_ready_ = 0;
  Cycles next_start_ = 0;  // of the task that `place` last put off
  bool placed_any_ = false;
  Timing launch_;
};

}  // namespace tegula::sim
