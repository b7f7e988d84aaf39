#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace tegula {

// The host's addresses from `begin` up to `end`.
struct ByteRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  std::int64_t size() const { return static_cast<std::int64_t>(end - begin); }
  bool overlaps(ByteRange other) const { return begin < other.end && other.begin < end; }
  bool contains(ByteRange other) const { return begin <= other.begin && other.end <= end; }
};

// A value for every byte, kept as runs of equal ones.
template <class T>
class RangeMap {
 public:
  // Whether every byte has the value that it started with.
  bool is_blank() const { return runs_.size() == 1; }

  // Calls look(part of the range, its value).
  void visit(ByteRange range, const auto& look) const {
    auto run = std::prev(runs_.upper_bound(range.begin));
    while (range.begin < range.end) {
      const T& value = run++->second;
      const std::uintptr_t end = run == runs_.end() ? range.end : std::min(run->first, range.end);
      look(ByteRange{range.begin, end}, value);
      range.begin = end;
    }
  }

  void update(ByteRange range, const auto& change) {
    const auto last = split(range.end), first = split(range.begin), stop = std::next(last);
    for (auto run = first; run != last; ++run) change(run->second);
    for (auto run = first; run != stop;)
      run = run != runs_.begin() && std::prev(run)->second == run->second ? runs_.erase(run) : std::next(run);
  }

 private:
  using Runs = std::map<std::uintptr_t, T>;

  typename Runs::iterator split(std::uintptr_t at) {
    const auto after = runs_.upper_bound(at);
    return runs_.try_emplace(after, at, std::prev(after)->second);
  }

  Runs runs_{{0, T{}}};  // each lasts until the next
};

}  // namespace tegula
