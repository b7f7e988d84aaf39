// A simulated device as the runtime sees it.

#include <cmath>

#include "backends/sim/launch.hpp"
#include "backends/sim/memory.hpp"
#include "backends/sim/recorder.hpp"
#include "backends/sim/sim.hpp"
#include "base/float_mode.hpp"
#include "ir/statement.hpp"
#include "runtime/launch/kernel_cache.hpp"

namespace tegula::sim {
namespace {

using runtime::Outcome;
using runtime::Picoseconds;
using runtime::Turn;

struct Code final : runtime::Code {
  explicit Code(Lowered made) : lowered(std::move(made)) {}
  Lowered lowered;
};

const Lowered& lowered_of(const runtime::Launch& launch) {
  return static_cast<const Code&>(*launch.executable->code).lowered;
}

void require_gangs_fit(const ir::Module& module, const Chip& chip) {
  for (const auto& op : module.kernel.body->ops) {
    if (op->code != ir::Opcode::phase || op->attributes.empty()) continue;
    if (op->attributes[0] > chip.clusters || op->attributes[1] > chip.cores_per_cluster)
      fail(ErrorKind::device, op->location, "a gang of {} x {} cores does not fit {}, which has {} clusters of {}",
           op->attributes[0], op->attributes[1], chip.name, chip.clusters, chip.cores_per_cluster);
  }
}

class Backend final : public runtime::Backend {
 public:
  Backend(Chip chip, Options options)
      : runtime::Backend(chip.name, chip.target()),
        chip_(std::move(chip)),
        options_(options),
        timeline_(chip_),
        memory_(chip_.capacity(Space::global)) {}

  runtime::DeviceMemory* memory() const override { return &memory_; }

  std::string cache_key() const override {
    return fmt::format("{} {}\n{}", options_.checks, options_.ignore_addresses, chip_.text);
  }
  int64_t panel_width(DType /*type*/) const override { return 0; }

  // Not shared between kernels, since reports name this one's lines.
  std::shared_ptr<const runtime::Code> code_for(const ir::Module& module) const override {
    require_gangs_fit(module, chip_);
    auto code = std::make_shared<Code>(
        (ir::has_statements(module) ? lower_stepwise : lower)(module, chip_, options_.ignore_addresses));
    cache().count_compilation();
    return code;
  }

  ir::Remarks remarks(const runtime::Executable& executable) const override {
    return static_cast<const Code&>(*executable.code).lowered.remarks;
  }

  void run(std::span<const runtime::Launch> launches, int /*threads*/) const override {
    Timeline timeline(chip_);
    run_on(timeline, launches, 0);
  }

  Outcome run_job(std::span<const runtime::Launch> launches, const Turn& turn) const override {
    timeline_.forget_before(cycles(turn.submitted));
    Outcome outcome = outcome_of(run_on(timeline_, launches, cycles(turn.ready)), turn);
    for (const runtime::Launch& launch : launches)
      outcome.memory_table += (launch.label.empty() ? "" : launch.label + '\n') + lowered_of(launch).memory_table;
    return outcome;
  }

  Outcome time_transfer(const runtime::Transfer& transfer, const Turn& turn) const override {
    timeline_.forget_before(cycles(turn.submitted));
    const auto side = [&](std::optional<Space> space) {
      return space ? Footprint{*space, transfer.bytes, transfer.rows} : Footprint{};
    };
    const Footprint to = side(transfer.to), from = side(transfer.from);
    const Timing timing = transfer.host != nullptr
                              ? timeline_.cross_link(to, from, memory_.is_pinned(transfer.host), cycles(turn.ready))
                              : timeline_.host_copy(to, from, cycles(turn.ready));
    runtime::profile::add_modelled(*this, transfer, timing.start / chip_.clock_mhz, timing.end / chip_.clock_mhz);
    return outcome_of(timing, turn);
  }

 private:
  Timing run_one(Timeline& timeline, const runtime::Launch& launch, Cycles ready) const {
    const runtime::profile::Call call("simulate", launch.executable->module.kernel.name);
    std::optional<Recorder> recorder;
    if (runtime::profile::is_on() && &timeline == &timeline_) recorder.emplace(chip_, lowered_of(launch));
    timeline.recorder = recorder ? &*recorder : nullptr;
    const Timing timing = run_launch(chip_, launch, lowered_of(launch), options_.checks, timeline, ready);
    if (recorder)
      runtime::profile::add_modelled(*this, limits_of(chip_), launch, timing.start / chip_.clock_mhz,
                                     timing.end / chip_.clock_mhz, recorder->finish(timing.start, timing.end));
    return timing;
  }

  Timing run_on(Timeline& timeline, std::span<const runtime::Launch> launches, Cycles ready) const {
    const DefaultFloatMode mode;
    Timing total{ready, ready, {}};
    for (const runtime::Launch& launch : launches) {
      const Timing timing = run_one(timeline, launch, total.end);
      if (&launch == launches.data()) total.start = timing.start;
      total.end = timing.end;
      total.counts += timing.counts;
    }
    total.counts(Counter::cycles) = std::llround(total.end - total.start);
    return total;
  }

  Cycles cycles(Picoseconds time) const { return static_cast<double>(time) * chip_.clock_mhz / 1e6; }
  Picoseconds picoseconds(Cycles time) const { return std::llround(time * 1e6 / chip_.clock_mhz); }

  // The length is rounded by itself, so that it does not depend on the start.
  Outcome outcome_of(const Timing& timing, const Turn& turn) const {
    const Picoseconds start = std::max(turn.ready, picoseconds(timing.start));
    return {start, start + picoseconds(timing.end - timing.start), timing.counts};
  }

  Chip chip_;
  Options options_;
  mutable Timeline timeline_;  // the runtime sends one job at a time
  mutable OwnMemory memory_;
};

}  // namespace

std::shared_ptr<runtime::Backend> make_backend(Chip chip, Options options) {
  return std::make_shared<Backend>(std::move(chip), options);
}

}  // namespace tegula::sim
