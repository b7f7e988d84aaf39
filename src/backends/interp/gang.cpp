#include "backends/interp/gang.hpp"

#include <algorithm>

#include "tegula/control.hpp"

namespace tegula::interp {
namespace {

const ir::Op ended{};

}  // namespace

std::string launch_name(const runtime::Launch& launch) {
  return launch.label.empty() ? fmt::format("kernel \"{}\"", launch.executable->module.kernel.name) : launch.label;
}

GangShape::GangShape(const ir::Op& phase) {
  if (phase.attributes.empty()) return;
  clusters = static_cast<int>(phase.attributes[0]);
  cores = static_cast<int>(phase.attributes[1]);
}

void Gang::start(int64_t first_task) {
  first_task_ = first_task;
  stops_.assign(static_cast<size_t>(shape_.size()), nullptr);
  unfinished_ = running_ = shape_.size();
}

Gang::Places Gang::arrive(int place, const ir::Op& barrier) {
  stops_[place] = &barrier;
  --running_;
  const Places group = awaited(place);
  if (std::ranges::any_of(group, [&](int other) { return stops_[other] != &barrier; })) {
    check_for_deadlock();
    return {};
  }
  for (const int other : group) stops_[other] = nullptr;
  running_ += static_cast<int>(group.size());
  return group;
}

void Gang::finish(int place) {
  stops_[place] = &ended;
  --running_;
  --unfinished_;
  check_for_deadlock();
}

Gang::Places Gang::awaited(int place) const {
  if (static_cast<Scope>(stops_[place]->attributes[0]) == Scope::gang) return Places(0, shape_.size());
  const int first = place / shape_.cores * shape_.cores;
  return Places(first, first + shape_.cores);
}

void Gang::check_for_deadlock() const {
  if (running_ > 0 || has_ended()) return;
  const Places all(0, shape_.size());
  const int waiting = *std::ranges::find_if(all, [&](int place) { return stops_[place] != &ended; });
  const Places group = awaited(waiting);
  const int missing = *std::ranges::find_if(group, [&](int place) { return stops_[place] != stops_[waiting]; });
  const ir::Op* const elsewhere = stops_[missing];
  fail(ErrorKind::fault, stops_[waiting]->location,
       "{} is in a deadlock: task {} waits at this barrier, but task {} {} "
       "(they are core {} of cluster {} and core {} of cluster {} in their gang)",
       launch_name(launch_), task(waiting), task(missing),
       elsewhere == &ended ? "has ended" : fmt::format("waits at the one at line {}", elsewhere->location.line),
       waiting % shape_.cores, waiting / shape_.cores, missing % shape_.cores, missing / shape_.cores);
}

Turns::Turns(const std::function<void()>& job)
    : fiber_([job](Fiber& self) {
        do job();
        while (self.suspend());
      }) {}

void Turns::give_way() {
  if (!fiber_.suspend()) fail(ErrorKind::internal, "another task has failed");
}

}  // namespace tegula::interp
