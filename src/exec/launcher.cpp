#include "exec/launcher.hpp"

#include <algorithm>

namespace tegula::graph {

Launcher::Launcher(const runtime::Backend& backend, int threads, const runtime::Turn* turn)
    : backend_(backend), threads_(threads) {
  if (turn != nullptr) turn_ = {threads, turn->submitted, turn->ready};
}

void Launcher::operator()(std::span<const runtime::Launch> launches) {
  if (turn_) note(backend_.run_job(launches, *turn_));
  else backend_.run(launches, threads_);
}

void Launcher::note(const runtime::Outcome& next) {
  if (!turn_) return;
  turn_->ready = std::max(turn_->ready, next.end);
  if (!outcome_) outcome_.emplace().start = next.start;
  outcome_->end = next.end;
  outcome_->counts += next.counts;
  if (outcome_->memory_table.find(next.memory_table) == std::string::npos) outcome_->memory_table += next.memory_table;
}

runtime::Outcome Launcher::outcome() const {
  const runtime::Picoseconds ready = turn_ ? turn_->ready : 0;
  return outcome_.value_or(runtime::Outcome{ready, ready});
}

}  // namespace tegula::graph
