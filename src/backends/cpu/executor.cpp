// Gives all the phases of a list of launches to one team of threads.

#include "backends/cpu/executor.hpp"

#include <atomic>
#include <bit>
#include <mutex>

#include "backends/cpu/gangs.hpp"
#include "runtime/launch/reports.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/threads/team.hpp"

namespace tegula::cpu {
namespace {

using runtime::Launch;

constexpr int64_t huge_page = 2 << 20;
// Weights are prefetched for a launch that is at most so many ahead.
constexpr size_t farthest_launch = 4;

const NativeCode& code_of(const Launch& launch) { return static_cast<const NativeCode&>(*launch.executable->code); }

// What threads share out: a phase's gangs, or its lone tasks.
int64_t parts_of(const Launch& launch, size_t phase) {
  const int64_t together = code_of(launch).gangs[phase].tasks();
  return together == 0 ? launch.tasks[phase] : launch.tasks[phase] / together;
}

std::byte* workspace_of_thread(int64_t bytes) {
  thread_local std::optional<Buffer> workspace;
  // Small pages fall at random in the second-level cache, and a large workspace would then evict itself.
  if (bytes > huge_page / 8) bytes = round_up(bytes, huge_page);
  if (!workspace || workspace->size() < bytes) workspace = runtime::allocate({bytes}, u8);
  return runtime::state_of(*workspace).data;
}

// With few rows, each thread reads a share of the panels.
runtime::ComingReads weights_of(const Launch& launch) {
  const auto [word, panel, element_bytes] = code_of(launch).weights;
  if (panel == 0 || std::ranges::count(launch.tasks, 0) > 0) return {};
  const Word rows = launch.words[word + 1], columns = launch.words[word + 2];
  return {std::bit_cast<const std::byte*>(launch.words[word]), columns / panel, rows * panel * element_bytes};
}

// Of the phase that this thread is in. Fibers are costly to make, so they serve all the gangs that it takes in a row.
thread_local std::optional<Gangs> own_gangs;

class Execution final : public runtime::TeamWork {
 public:
  Execution(std::span<const Launch> launches, runtime::profile::Run& recorded) : recorded_(recorded) {
    steps_.reserve(launches.size());
    phases_.reserve(launches.size());
    for (size_t index = 0, first_without_reads = 0; index < launches.size(); ++index) {
      const Launch& launch = launches[index];
      workspace_bytes_ = std::max(workspace_bytes_, code_of(launch).workspace_bytes);
      if (const runtime::ComingReads weights = weights_of(launch); weights.parts > 0)
        for (; first_without_reads < steps_.size(); ++first_without_reads)
          if (steps_[first_without_reads].launch + farthest_launch >= &launch)
            phases_[first_without_reads].next = weights;
      // Even a launch with no phases has an end for the profiler.
      for (size_t phase = 0; phase < std::max<size_t>(launch.tasks.size(), 1); ++phase) {
        steps_.push_back({this, &launch, phase});
        phases_.push_back({launch.tasks.empty() ? 0 : parts_of(launch, phase)});
      }
    }
  }

  void run_all(int threads) {
    runtime::run_on_team(phases_, *this, threads);
    if (failure_) std::rethrow_exception(failure_);
  }

  // After a failure the tasks that are left do nothing, so the call still ends only when no thread holds one.
  void run(size_t index, int64_t first, int64_t last) override {
    if (failed_) return;
    guarded([&] {
      const auto& [execution, launch, phase] = steps_[index];
      const Host host{report, reserve, &steps_[index]};
      const NativeCode& code = code_of(*launch);
      std::byte* const workspace = workspace_of_thread(workspace_bytes_);
      if (code.gangs[phase].tasks() == 0)
        return code.phases[phase](launch->words.data(), workspace, first, last, &host);
      if (!own_gangs)
        own_gangs.emplace(*launch, code.phases[phase], code.gangs[phase], host, std::span(workspace, workspace_bytes_));
      for (int64_t gang = first; gang < last && !failed_; ++gang) own_gangs->run(gang);
    });
  }

  void leave() override { own_gangs.reset(); }

  void end(size_t index) override {
    if (!failed_ && steps_[index].phase + 1 >= steps_[index].launch->tasks.size()) recorded_.end_launch();
  }

 private:
  struct Step {
    Execution* execution;
    const Launch* launch;
    size_t phase;
  };

  template <class Action>
  void guarded(const Action& action) {
    try {
      action();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      failed_ = true;
    }
  }

  static void report(const Host* host, int64_t site, int64_t task, const std::byte* const* values) {
    const auto& step = *static_cast<const Step*>(host->context);
    step.execution->guarded([&] {
      if (values == nullptr) runtime::fail_check(*step.launch, site, task);
      std::vector<std::vector<Word>> words;
      for (const ir::Value* operand : runtime::site_op(step.launch->executable->module, site).operands) {
        const std::byte* first = values[words.size()];
        words.emplace_back();
        for (int64_t index = 0; index < element_count(operand->shape()); ++index)
          words.back().push_back(read_word(first + index * bytes_of(operand->dtype()), operand->dtype()));
      }
      runtime::print_site(*step.launch, site, task, words);
    });
  }

  static void reserve(const Host* host, int64_t dtype, int64_t rank, const int64_t* extents, std::byte** memory) {
    *memory = nullptr;
    static_cast<const Step*>(host->context)->execution->guarded([&] {
      thread_local std::optional<Buffer> reserved;
      reserved.reset();
      reserved = runtime::allocate({extents, extents + rank}, static_cast<DType>(dtype));
      *memory = runtime::state_of(*reserved).data;
    });
  }

  runtime::profile::Run& recorded_;
  std::vector<Step> steps_;
  std::vector<runtime::TeamPhase> phases_;  // of each step
  int64_t workspace_bytes_ = 0;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

}  // namespace

NativeCode::NativeCode(std::string_view object_file, std::vector<GangShape> phase_gangs, int64_t workspace,
                       PackedWeights packed, const std::string& symbol_prefix, int debug_level)
    : object(object_file, debug_level), gangs(std::move(phase_gangs)), workspace_bytes(workspace), weights(packed) {
  for (size_t phase = 0; phase < gangs.size(); ++phase)
    phases.push_back(reinterpret_cast<PhaseFunction>(object.address_of(phase_symbol(phase, symbol_prefix))));
}

void execute(std::span<const Launch> launches, int threads, runtime::profile::Run& recorded) {
  Execution(launches, recorded).run_all(threads);
}

}  // namespace tegula::cpu
