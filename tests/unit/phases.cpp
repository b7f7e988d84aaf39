#include "api/graph_adapter/phases.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

namespace tegula::api {
namespace {

using Cost = std::pair<size_t, size_t>;  // phases, and supported ones

// The best of every order in which the ops can run.
Cost least_cost(const std::vector<PhasedOp>& ops) {
  std::vector<size_t> order(ops.size());
  std::iota(order.begin(), order.end(), 0);
  Cost least = {ops.size() + 1, 0};
  do {
    Cost cost;
    std::vector<bool> done(ops.size());
    bool is_valid = true;
    for (size_t at = 0; at < order.size() && is_valid; ++at) {
      const PhasedOp& op = ops[order[at]];
      is_valid = std::ranges::all_of(op.reads, [&](size_t read) { return done[read]; });
      done[order[at]] = true;
      if (at == 0 || ops[order[at - 1]].is_supported != op.is_supported)
        cost = {cost.first + 1, cost.second + op.is_supported};
    }
    if (is_valid) least = std::min(least, cost);
  } while (std::ranges::next_permutation(order).found);
  return least;
}

TEST(Phases, RandomGraphsGetValidOnesAndTheFewest) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::vector<PhasedOp> ops(1 + seed % 6);
    for (size_t index = 0; index < ops.size(); ++index) {
      ops[index].is_supported = random() % 2 == 0;
      ops[index].is_constant = random() % 3 == 0;
      for (size_t read = 0; read < index; ++read)
        if (random() % 3 == 0) ops[index].reads.push_back(read);
    }
    const std::vector<size_t> phases = assign_phases(ops);
    std::map<size_t, bool> sorts;
    for (size_t index = 0; index < ops.size(); ++index) {
      ASSERT_EQ(sorts.try_emplace(phases[index], ops[index].is_supported).first->second, ops[index].is_supported);
      for (const size_t read : ops[index].reads) ASSERT_LE(phases[read], phases[index]) << seed;
    }
    ASSERT_EQ(sorts.size(), std::ranges::max(phases) + 1) << seed;
    const size_t supported = std::ranges::count_if(sorts, [](const auto& sort) { return sort.second; });
    ASSERT_EQ(Cost(sorts.size(), supported), least_cost(ops)) << seed;
  }
}

}  // namespace
}  // namespace tegula::api
