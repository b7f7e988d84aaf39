#pragma once

// A block, with a plan for each segment in it and in the blocks inside it. Safe from many threads.

#include <exception>
#include <list>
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

// The segments of one model share the weights that they lay out alike.
struct Planner {
  std::function<std::unique_ptr<Executor>(Graph, ConstantPool&)> plan;
  ConstantPool pool = {};
};

class PlannedBlock {
 public:
  PlannedBlock(Block block, Planner& planner);

  const Block& block() const { return block_; }
  PlannedSegment& planned(const Segment& segment) { return segments_.at(&segment); }
  // Those that do not wait for a Specialise.
  const std::map<const Segment*, PlannedSegment>& segments() const { return segments_; }
  std::shared_ptr<PlannedBlock> rest(const Specialise& specialise, const Observations& seen);

 private:
  struct Specialisation {
    Observations seen;
    std::mutex mutex = {};  // held while it is made
    std::shared_ptr<PlannedBlock> block = {};
  };

  void plan(Block& block, bool always_runs);
  std::shared_ptr<Specialisation> find(const Specialise& specialise, const Observations& seen);

  Block block_;
  Planner& planner_;
  std::map<const Segment*, PlannedSegment> segments_;
  std::mutex mutex_;
  std::map<const Specialise*, std::list<std::shared_ptr<Specialisation>>> specialisations_;  // the latest first
};

}  // namespace tegula::graph::host
