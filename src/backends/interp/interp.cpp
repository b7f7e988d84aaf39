// The reference device. It runs one task after another, and those of a gang in turn between barriers.

#include "backends/interp/interp.hpp"

#include <deque>
#include <unordered_map>

#include "backends/interp/gang.hpp"
#include "backends/interp/interpreter.hpp"
#include "base/float_mode.hpp"
#include "runtime/profile.hpp"

namespace tegula::interp {
namespace {

using ir::Op;
using Scratches = std::unordered_map<const Op*, std::vector<std::byte>>;

// Has the same place in one gang after another.
class Member final : public LoneTask {
 public:
  Member(const runtime::Launch& launch, const Op& phase, Gang& gang, int place, Scratches& shared, CoreWatcher* watcher)
      : interpreter_(launch, launch.executable->module, watcher),
        gang_(gang),
        place_(place),
        shared_(shared),
        turns_([this, &phase] {
          interpreter_.run_task(phase, gang_.task(place_), *this);
          gang_.finish(place_);
        }) {}

  void resume() { turns_.resume(); }

  std::byte* allocate(const Op& scratch, int64_t bytes, int64_t depth) override {
    if (static_cast<Space>(scratch.attributes[0]) != Space::cluster) return LoneTask::allocate(scratch, bytes, depth);
    return shared_.try_emplace(&scratch, static_cast<size_t>(bytes), unwritten).first->second.data();
  }

  void barrier(const Op& op) override {
    if (gang_.arrive(place_, op).empty()) turns_.give_way();
  }

 private:
  Interpreter interpreter_;
  Gang& gang_;
  int place_;
  Scratches& shared_;
  Turns turns_;
};

void run_gangs(const runtime::Launch& launch, const Op& phase, int64_t tasks, Watching& watching) {
  const GangShape shape(phase);
  Gang gang(launch, shape);
  std::vector<Scratches> clusters(static_cast<size_t>(shape.clusters));
  std::deque<Member> members;
  for (int place = 0; place < shape.size(); ++place)
    members.emplace_back(launch, phase, gang, place, clusters[place / shape.cores],
                         watching.core(place / shape.cores, place % shape.cores));
  watching.run_phase([&] {
    for (int64_t first = 0; first < tasks; first += shape.size()) {
      for (Scratches& shared : clusters) shared.clear();
      gang.start(first);
      for (int place = 0; place < shape.size(); ++place)
        if (CoreWatcher* watcher = watching.core(place / shape.cores, place % shape.cores))
          watcher->start_task(first + place);
      for (int place = 0; !gang.has_ended(); place = (place + 1) % shape.size())
        if (gang.can_run(place)) members[place].resume();
    }
  });
}

void run_launch(const runtime::Launch& launch) {
  const ir::Module& module = launch.executable->module;
  Watching watching(launch, module);
  Interpreter interpreter(launch, module, watching.core(0, 0));
  for (const auto& op : module.kernel.body->ops) {
    if (op->code != ir::Opcode::phase) continue;
    const int64_t tasks = interpreter.task_count(*op);
    if (op->attributes.empty()) {
      LoneTask processor;
      watching.run_phase([&] {
        for (int64_t task = 0; task < tasks; ++task) interpreter.run_task(*op, task, processor);
      });
    } else {
      run_gangs(launch, *op, tasks, watching);
    }
  }
}

// The sizes are only a guide for templates; any would do.
constexpr Target reference_target = {.kind = DeviceKind::interp,
                                     .lanes = 8,
                                     .vector_registers = 16,
                                     .mma_rows = 4,
                                     .mma_columns = 8,
                                     .capacities = {int64_t{1} << 40, 0, 512 << 10, 32 << 10, 32 << 10, 1 << 30},
                                     .shared_cache = 32 << 20};

class Backend final : public runtime::Backend {
 public:
  Backend() : runtime::Backend("interp", reference_target) {}

  std::string cache_key() const override { return {}; }
  int64_t panel_width(DType /*type*/) const override { return target().mma_columns; }
  ir::Remarks remarks(const runtime::Executable& executable) const override {
    return ir::refuse_all(executable.module, "the interpreter runs every loop as it is written");
  }
  void run(std::span<const runtime::Launch> launches, int /*threads*/) const override {
    const DefaultFloatMode mode;
    runtime::profile::Run recorded(*this, launches, 1);
    for (const runtime::Launch& launch : launches) {
      run_launch(launch);
      recorded.end_launch();
    }
  }
};

}  // namespace

std::shared_ptr<runtime::Backend> make_backend() { return std::make_shared<Backend>(); }

}  // namespace tegula::interp
