#include "exec/program/segment_plans.hpp"

#include "base/internals.hpp"

namespace tegula::graph::host {
namespace {

struct Planner {
  const PlanGraph& plan;
  ConstantPool& pool;
  SegmentPlans plans = {};

  // A segment that cannot be planned is an error only once it is sure to run.
  void add(Block& block, bool always_runs) {
    for (Instruction& instruction : block.instructions) {
      if (auto* loop = std::get_if<Loop>(&instruction.op)) add(loop->body, false);
      if (auto* choice = std::get_if<Switch>(&instruction.op))
        for (Block& arm : choice->arms) add(arm, false);
      auto* segment = std::get_if<Segment>(&instruction.op);
      if (segment == nullptr) continue;
      try {
        plans.try_emplace(segment, plan(std::move(segment->graph), pool), nullptr, pool);
      } catch (const Error&) {
        if (always_runs) throw;
        plans.try_emplace(segment, nullptr, std::current_exception(), pool);
      }
    }
  }
};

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

SegmentPlans plan_segments(Block& block, const PlanGraph& plan, ConstantPool& pool) {
  Planner planner{plan, pool};
  planner.add(block, true);
  return std::move(planner.plans);
}

}  // namespace tegula::graph::host
