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
    const int64_t total = plan_arena(intervals);
    for (const LiveInterval& one : intervals) {
      ASSERT_EQ(one.start % 64, 0);
      ASSERT_LE(one.start + one.bytes, total);
      for (const LiveInterval& other : intervals) {
        if (other.first <= one.first || other.first > one.last || one.bytes == 0 || other.bytes == 0) continue;
        ASSERT_TRUE(one.start + one.bytes <= other.start || other.start + other.bytes <= one.start);
      }
    }
  }
}

TEST(Arena, AChainNeedsTwoSlots) {
  std::vector<LiveInterval> intervals;
  for (size_t step = 0; step < 20; ++step) intervals.push_back({6400, step, step + 1});
  EXPECT_EQ(plan_arena(intervals), 12800);
}

}  // namespace
}  // namespace tegula::graph
