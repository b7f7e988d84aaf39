// Runs a list of launches in one parallel region. Each thread has its own run of a phase's tasks, so that it meets the
// data that it made in the phase before, and takes from the others' runs once that is done.

#include "backends/cpu/executor.hpp"

#include <omp.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "backends/cpu/gangs.hpp"
#include "backends/cpu/weight_fetcher.hpp"
#include "base/float_mode.hpp"
#include "runtime/launch/reports.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::cpu {
namespace {

using runtime::Launch;
using Clock = std::chrono::steady_clock;

constexpr int64_t huge_page = 2 << 20;

// On a busy machine OpenMP's threads spin through each other's time slices, which adds milliseconds to every region.
// After such a stall the caller works alone for a while.
thread_local Clock::time_point alone_until;

struct alignas(64) Counter {
  std::atomic<int64_t> value = 0;
};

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

// The wait is mostly shorter than a system call. Yielding after a while lets more threads than cores make progress.
void pause(int64_t attempt) {
  if (attempt > 2000) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

class Execution {
 public:
  Execution(std::span<const Launch> launches, int threads, runtime::profile::Run& recorded)
      : launches_(launches), recorded_(recorded) {
    size_t shared_phases = 0;
    int64_t widest = 1;
    for (const Launch& launch : launches) {
      workspace_bytes_ = std::max(workspace_bytes_, code_of(launch).workspace_bytes);
      for (size_t phase = 0; phase < launch.tasks.size(); ++phase) {
        widest = std::max(widest, parts_of(launch, phase));
        shared_phases += parts_of(launch, phase) > 1 ? 1 : 0;
      }
    }
    threads_ = static_cast<int>(std::min<int64_t>(threads, widest));
    if (threads_ > 1 && Clock::now() < alone_until) threads_ = 1;
    // One for each thread's run, one for the phase's end, and one for the end of the lone tasks before it.
    if (threads_ > 1) counters_ = std::vector<Counter>(shared_phases * (threads_ + 2));
  }

  void run() {
    if (threads_ == 1) work(0);
    else work_in_parallel();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Source {
    Execution& execution;
    const Launch& launch;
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
    const auto& source = *static_cast<const Source*>(host->context);
    source.execution.guarded([&] {
      if (values == nullptr) runtime::fail_check(source.launch, site, task);
      std::vector<std::vector<Word>> words;
      for (const ir::Value* operand : runtime::site_op(source.launch.executable->module, site).operands) {
        const std::byte* first = values[words.size()];
        words.emplace_back();
        for (int64_t index = 0; index < element_count(operand->shape()); ++index)
          words.back().push_back(read_word(first + index * bytes_of(operand->dtype()), operand->dtype()));
      }
      runtime::print_site(source.launch, site, task, words);
    });
  }

  static void reserve(const Host* host, int64_t dtype, int64_t rank, const int64_t* extents, std::byte** memory) {
    *memory = nullptr;
    static_cast<const Source*>(host->context)->execution.guarded([&] {
      thread_local std::optional<Buffer> reserved;
      reserved.reset();
      reserved = runtime::allocate({extents, extents + rank}, static_cast<DType>(dtype));
      *memory = runtime::state_of(*reserved).data;
    });
  }

  void work_in_parallel() {
    const Clock::time_point start = Clock::now();
    Clock::time_point worked;
#pragma omp parallel num_threads(threads_)
    {
      work(omp_get_thread_num());
      if (omp_get_thread_num() == 0) worked = Clock::now();
    }
    const Clock::time_point end = Clock::now();
    const Clock::duration stall = end - worked;
    if (stall > std::chrono::milliseconds(1) && stall * 3 > end - start) alone_until = end + stall * 25;
  }

  void work(int thread) {
    const DefaultFloatMode mode;
    guarded([&] {
      std::byte* workspace = workspace_of_thread(workspace_bytes_);
      Counter* counters = counters_.data();
      // The phases of one part since the last wait. The first thread runs them all, and the others wait only for the
      // last.
      bool has_run_alone = false;
      for (size_t index = 0; index < launches_.size(); ++index) {
        const Launch& launch = launches_[index];
        const Source source{*this, launch};
        const Host host{report, reserve, &source};
        for (size_t phase = 0; phase < launch.tasks.size(); ++phase) {
          const int64_t parts = parts_of(launch, phase);
          if (parts == 0) continue;
          const bool is_shared = threads_ > 1 && parts > 1;
          if (is_shared && has_run_alone) finish_phase(thread == 0 ? 1 : 0, 1, *counters++, thread, index);
          has_run_alone = !is_shared;
          const auto run_all = [&](const auto& run_some) {
            if (!is_shared) return thread == 0 ? run_some(0, parts) : void();
            const int64_t finished = share(parts, thread, counters, run_some);
            finish_phase(finished, parts, counters[threads_], thread, index + 1);
            counters += threads_ + 1;
          };
          const PhaseFunction function = code_of(launch).phases[phase];
          if (const GangShape shape = code_of(launch).gangs[phase]; shape.tasks() == 0) {
            run_all([&](int64_t first, int64_t last) { function(launch.words.data(), workspace, first, last, &host); });
          } else {
            Gangs gangs(launch, function, shape, host, {workspace, static_cast<size_t>(workspace_bytes_)});
            run_all([&](int64_t first, int64_t last) {
              for (int64_t gang = first; gang < last && !failed_; ++gang) gangs.run(gang);
            });
          }
          if (failed_) return;
        }
        if (thread == 0) recorded_.end_launch();
      }
    });
  }

  // `counters` has how many tasks were taken from each thread's run. It gives how many this thread has done.
  template <class Run>
  int64_t share(int64_t tasks, int thread, Counter* counters, const Run& run_tasks) const {
    const auto start_of = [&](int owner) {
      return tasks / threads_ * owner + std::min<int64_t>(tasks % threads_, owner);
    };
    const int64_t chunk = std::max<int64_t>(tasks / threads_ / 32, 1);
    int64_t finished = 0;
    for (int step = 0; step < threads_; ++step) {
      const int owner = (thread + step) % threads_;
      const int64_t start = start_of(owner), length = start_of(owner + 1) - start;
      std::atomic<int64_t>& taken = counters[owner].value;
      while (!failed_ && taken.load(std::memory_order_relaxed) < length) {
        const int64_t first = taken.fetch_add(chunk, std::memory_order_relaxed), last = std::min(first + chunk, length);
        if (first >= last) break;
        run_tasks(start + first, start + last);
        finished += last - first;
      }
    }
    return finished;
  }

  // Counts this thread's tasks, and waits until all are done. `next` is the launch that follows.
  void finish_phase(int64_t finished, int64_t tasks, Counter& done, int thread, size_t next) const {
    if (done.value.fetch_add(finished, std::memory_order_acq_rel) + finished == tasks) return;
    WeightFetcher fetcher(launches_.subspan(next), thread, threads_);
    for (int64_t attempt = 0; done.value.load(std::memory_order_acquire) < tasks && !failed_;)
      if (!fetcher.fetch_some()) pause(attempt++);
  }

  std::span<const Launch> launches_;
  runtime::profile::Run& recorded_;
  int threads_;
  int64_t workspace_bytes_ = 0;
  std::vector<Counter> counters_;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

}  // namespace

NativeCode::NativeCode(std::string_view object_file, std::vector<GangShape> phase_gangs, int64_t workspace,
                       const std::string& symbol_prefix, int debug_level)
    : object(object_file, debug_level), gangs(std::move(phase_gangs)), workspace_bytes(workspace) {
  for (size_t phase = 0; phase < gangs.size(); ++phase)
    phases.push_back(reinterpret_cast<PhaseFunction>(object.address_of(phase_symbol(phase, symbol_prefix))));
}

void execute(std::span<const Launch> launches, int threads, runtime::profile::Run& recorded) {
  Execution(launches, threads, recorded).run();
}

}  // namespace tegula::cpu
