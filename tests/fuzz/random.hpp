#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <utility>
#include <vector>

#include "base/dtype.hpp"

namespace tegula::fuzz {

// SplitMix64. The standard distributions are avoided because they differ between libraries.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }
  size_t below(size_t count) { return bits() % count; }
  // Both ends are included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(below(high - low + 1)); }
  bool percent(size_t chance) { return below(100) < chance; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  auto& element(auto& container) { return container[below(std::size(container))]; }

  std::vector<int> permutation(size_t count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (size_t left = count; left > 1; --left) std::swap(order[left - 1], order[below(left)]);
    return order;
  }

 private:
  uint64_t state_;
};

}  // namespace tegula::fuzz
