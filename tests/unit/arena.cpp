#include "plan/arena.hpp"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace tegula::graph {
namespace {

TEST(Arena, LiveTensorsNeverOverlap) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 150; ++trial) {
    std::vector<LiveInterval> intervals;
    for (size_t step = 0; step < 30; ++step) {
      const int64_t sizes[] = {0, 4, 100, 7000, 1000000};
      intervals.push_back({sizes[random() % std::size(sizes)], step, step + random() % 7});
    }
    const size_t slots = assign_slots(intervals);
    for (const LiveInterval& one : intervals) {
      ASSERT_LT(one.slot, slots);
      for (const LiveInterval& other : intervals) {
        if (other.first <= one.first || other.first > one.last) continue;
        ASSERT_NE(one.slot, other.slot);
      }
    }
  }
}

TEST(Arena, AChainNeedsTwoSlots) {
  std::vector<LiveInterval> intervals;
  for (size_t step = 0; step < 20; ++step) intervals.push_back({6400, step, step + 1});
  EXPECT_EQ(assign_slots(intervals), 2);
}

}  // namespace
}  // namespace tegula::graph
