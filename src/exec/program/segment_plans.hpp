#pragma once

// A plan for each segment of a program. Safe from many threads.

#include <exception>
#include <map>
#include <mutex>

#include "exec/executor.hpp"
#include "graph/ir/program.hpp"

namespace tegula::graph::host {

class PlannedSegment {
 public:
  PlannedSegment(std::unique_ptr<Executor> executor, std::exception_ptr error, ConstantPool& pool)
      : executor_(std::move(executor)), error_(std::move(error)), pool_(pool) {}

  bool has_failed() const { return !executor_; }
  // Throws what planning threw.
  Executor& executor() const;
  // Where a device with memory of its own has the constants. The first call sends them.
  std::span<std::byte* const> constants();

 private:
  std::unique_ptr<Executor> executor_;
  std::exception_ptr error_;
  ConstantPool& pool_;
  std::once_flag has_sent_;
  std::vector<std::shared_ptr<std::byte>> copies_;
  std::vector<std::byte*> addresses_;
};

using SegmentPlans = std::map<const Segment*, PlannedSegment>;
using PlanGraph = std::function<std::unique_ptr<Executor>(Graph, ConstantPool&)>;

// Takes the graphs out of the block's segments, and out of those of the blocks inside it. Through the pool, they share
// the weights that they lay out alike.
SegmentPlans plan_segments(Block& block, const PlanGraph& plan, ConstantPool& pool);

}  // namespace tegula::graph::host
