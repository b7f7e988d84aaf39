#include "exec/program/planned_block.hpp"

#include <algorithm>

#include "base/internals.hpp"

namespace tegula::graph::host {
namespace {

// How many are kept for each Specialise.
constexpr size_t specialisation_limit = 64;

}  // namespace

Executor& PlannedSegment::executor() const {
  if (error_) std::rethrow_exception(error_);
  return *executor_;
}

std::span<std::byte* const> PlannedSegment::constants() {
  std::call_once(has_sent_, [&] {
    std::vector<std::shared_ptr<std::byte>> copies;
    for (const Buffer& constant : executor_->sent_constants())
      copies.push_back(pool_.sent(constant, *detail::Internals::backend(executor_->device())));
    copies_ = std::move(copies);
    for (const std::shared_ptr<std::byte>& copy : copies_) addresses_.push_back(copy.get());
  });
  return addresses_;
}

PlannedBlock::PlannedBlock(Block block, Planner& planner) : block_(std::move(block)), planner_(planner) {
  plan(block_, true);
}

// A segment that cannot be planned is an error only once it is sure to run.
void PlannedBlock::plan(Block& block, bool always_runs) {
  for (Instruction& instruction : block.instructions) {
    if (auto* loop = std::get_if<Loop>(&instruction.op)) plan(loop->body, false);
    if (auto* branch = std::get_if<If>(&instruction.op))
      for (Block& arm : branch->arms) plan(arm, false);
    auto* segment = std::get_if<Segment>(&instruction.op);
    if (segment == nullptr) continue;
    try {
      segments_.try_emplace(segment, planner_.plan(std::move(segment->graph), planner_.pool), nullptr, planner_.pool);
    } catch (const Error&) {
      if (always_runs) throw;
      segments_.try_emplace(segment, nullptr, std::current_exception(), planner_.pool);
    }
  }
}

std::shared_ptr<PlannedBlock::Specialisation> PlannedBlock::find(const Specialise& specialise,
                                                                 const Observations& seen) {
  const std::lock_guard lock(mutex_);
  std::list<std::shared_ptr<Specialisation>>& all = specialisations_[&specialise];
  const auto found = std::ranges::find(all, seen, &Specialisation::seen);
  if (found != all.end()) all.splice(all.begin(), all, found);
  else all.emplace_front(new Specialisation{seen});
  if (all.size() > specialisation_limit) all.pop_back();
  return all.front();
}

std::shared_ptr<PlannedBlock> PlannedBlock::rest(const Specialise& specialise, const Observations& seen) {
  const std::shared_ptr<Specialisation> wanted = find(specialise, seen);
  const std::lock_guard lock(wanted->mutex);
  if (!wanted->block) wanted->block = std::make_shared<PlannedBlock>(specialise.rest(seen), planner_);
  return wanted->block;
}

}  // namespace tegula::graph::host
