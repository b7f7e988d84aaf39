#include "backends/interp/watcher.hpp"

#include <atomic>

namespace tegula::interp {
namespace {

std::atomic<WatcherSource> watcher_source = nullptr;

}  // namespace

void watch_launches(WatcherSource source) { watcher_source = source; }

Watching::Watching(const runtime::Launch& launch, const ir::Module& module) {
  if (const WatcherSource source = watcher_source) watcher_ = source(launch, module);
}

void Watching::run_phase(const std::function<void()>& work) const {
  if (!watcher_) return work();
  try {
    work();
  } catch (const Error& error) {
    watcher_->fault(error);
    throw;
  }
  watcher_->end_phase();
}

}  // namespace tegula::interp
