// The team of threads: every task runs once and in its phase, whoever is late.

#include "runtime/threads/team.hpp"

#include <gmock/gmock.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "base/error.hpp"

namespace tegula::runtime {
namespace {

using ::testing::Each;

// Each task notes how many had run before it started.
class CountingWork final : public TeamWork {
 public:
  explicit CountingWork(const std::vector<int64_t>& counts) {
    for (const int64_t count : counts) {
      phases.push_back({count});
      runs.emplace_back(count);
    }
  }

  void run(size_t phase, int64_t first, int64_t last) override {
    int64_t earlier = 0;
    for (size_t index = 0; index < phase; ++index) earlier += phases[index].tasks;
    for (int64_t task = first; task < last; ++task) {
      was_early |= done < earlier ? 1 : 0;
      ++runs[phase][task];
      ++done;
    }
  }
  void end(size_t phase) override { ended.push_back(phase); }

  void expect_all_done() const {
    EXPECT_EQ(was_early, 0);
    EXPECT_THAT(runs, Each(Each(1)));
    EXPECT_EQ(ended.size(), phases.size());
    EXPECT_TRUE(std::ranges::is_sorted(ended));
  }

  std::vector<TeamPhase> phases;
  std::vector<std::vector<int>> runs;
  std::vector<size_t> ended;
  std::atomic<int64_t> done = 0;
  std::atomic<int> was_early = 0;
};

const std::vector<int64_t> mixed_phases = {1, 700, 0, 1, 1, 2, 19, 20, 21, 3, 1, 5000, 1};

// Past 8 threads, finished tasks are counted in groups.
TEST(Team, RunsEachTaskOnceAndAfterTheEarlierPhases) {
  for (const int threads : {1, 2, 3, 20, 8, 9, 2})
    for (int call = 0; call < 20; ++call) {
      CountingWork work(mixed_phases);
      run_on_team(work.phases, work, threads);
      work.expect_all_done();
    }
}

// Gives the worker, once it has run a task. The caller's task lasts until then.
pthread_t meet_worker() {
  std::atomic<pthread_t> worker = {};
  in_parallel(2, 2, [&, caller = pthread_self()](int64_t /*index*/) {
    if (pthread_self() != caller) worker = pthread_self();
    while (worker == pthread_t{}) std::this_thread::yield();
  });
  return worker;
}

std::atomic<bool> worker_is_held = false, worker_may_go = false;

// A signal's handler stands in for a scheduler that has taken the worker's core, wherever it was.
TEST(Team, DoesNotWaitForAWorkerThatHoldsNoTask) {
  std::jthread([] {
    const auto before = std::signal(SIGUSR1, [](int /*signal*/) {
      for (worker_is_held = true; !worker_may_go;) std::this_thread::yield();
    });
    pthread_kill(meet_worker(), SIGUSR1);
    while (!worker_is_held) std::this_thread::yield();
    for (int call = 0; call < 10; ++call) {
      CountingWork work(mixed_phases);
      run_on_team(work.phases, work, 2);
      work.expect_all_done();
    }
    worker_may_go = true;
    EXPECT_NE(meet_worker(), pthread_self());
    static_cast<void>(std::signal(SIGUSR1, before));
  });
}

TEST(Team, ThrowsTheFirstFailureWhenAllTasksAreDone) {
  std::atomic<int> visits = 0;
  const auto visit = [&](int64_t index) {
    ++visits;
    if (index % 10 == 7) fail(ErrorKind::argument, "index {}", index);
  };
  EXPECT_THAT([&] { in_parallel(100, 4, visit); }, ::testing::ThrowsMessage<Error>(::testing::EndsWith("index 7")));
  EXPECT_EQ(visits, 100);
}

TEST(Team, RunsALoopInsideATaskOnThatTasksThread) {
  std::atomic<int> on_own_thread = 0;
  in_parallel(6, 3, [&](int64_t /*outer*/) {
    in_parallel(5, 3, [&, own = pthread_self()](int64_t /*inner*/) { on_own_thread += pthread_self() == own ? 1 : 0; });
  });
  EXPECT_EQ(on_own_thread, 30);
}

}  // namespace
}  // namespace tegula::runtime
