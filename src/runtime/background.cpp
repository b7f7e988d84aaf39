#include "runtime/background.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/everlasting.hpp"

namespace tegula::runtime::background {
namespace {

// On a core that a model also wants, Linux then gives this thread a seventh of the time. The model is slowed a little,
// and yet the jobs get done.
constexpr int added_niceness = 8;

class Worker {
 public:
  // A job holds locks, and uses LLVM's statics. So none may be running when the process forks, or ends.
  Worker() {
    pthread_atfork([] { the().pause(); }, [] { the().go_on(); }, [] { the().go_on_in_child(); });
    static_cast<void>(std::atexit([] { the().end(); }));
  }
  static Worker& the() { return everlasting<Worker>(); }

  void submit(const void* owner, std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back({owner, std::move(work)});
  }

  void start() {
    const std::lock_guard lock(mutex_);
    if (has_thread_ || has_ended_ || jobs_.empty()) return;
    std::thread([this] { work(); }).detach();
    has_thread_ = true;
  }

  bool is_busy() const { return has_thread_; }

  void cancel(const void* owner) {
    std::unique_lock lock(mutex_);
    std::erase_if(jobs_, [&](const Job& job) { return job.owner == owner; });
    changed_.wait(lock, [&] { return running_ != owner; });
  }

 private:
  struct Job {
    const void* owner;
    std::function<void()> work;
  };

  void work() {
    // On Linux each thread has a priority of its own.
    setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + added_niceness);
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return pauses_ == 0; });
      if (jobs_.empty() || has_ended_) break;
      const Job job = std::move(jobs_.back());
      jobs_.pop_back();
      running_ = job.owner;
      lock.unlock();
      job.work();
      lock.lock();
      running_ = nullptr;
      changed_.notify_all();
    }
    has_thread_ = false;
  }

  // Returns with the mutex held.
  void pause() {
    std::unique_lock lock(mutex_);
    ++pauses_;
    changed_.wait(lock, [&] { return running_ == nullptr; });
    static_cast<void>(lock.release());
  }
  void go_on() {
    --pauses_;
    changed_.notify_all();
    mutex_.unlock();
  }
  // The threads that were waiting are gone, but the condition variable would still count them.
  void go_on_in_child() {
    std::construct_at(&changed_);
    pauses_ = 0;
    has_thread_ = false;
    mutex_.unlock();
  }
  void end() {
    pause();
    has_ended_ = true;
    go_on();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Job> jobs_;
  const void* running_ = nullptr;  // the owner of the job
  int pauses_ = 0;
  bool has_ended_ = false;
  std::atomic<bool> has_thread_ = false;  // changed under the mutex
};

}  // namespace

void submit(const void* owner, std::function<void()> job) {
  Worker::the().submit(owner, std::move(job));
  resume();
}

void resume() { Worker::the().start(); }
bool is_busy() { return Worker::the().is_busy(); }
void cancel(const void* owner) { Worker::the().cancel(owner); }

}  // namespace tegula::runtime::background
