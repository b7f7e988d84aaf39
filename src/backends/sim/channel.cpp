#include "backends/sim/channel.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tegula::sim {
namespace {

constexpr double negligible_rate = 1e-9;
constexpr size_t most_steps = size_t{1} << 16;

}  // namespace

Cycles Channel::book(Cycles start, double bytes, double rate) {
  const auto first = split(start);
  auto step = first;
  // Nothing is booked in the last step, which never ends.
  for (bool done = false; !done; ++step) {
    const double left = bandwidth_ - step->second;
    if (left < negligible_rate) continue;
    const double taken = std::min(rate, left);
    const auto next = std::next(step);
    const Cycles until = next == booked_.end() ? std::numeric_limits<Cycles>::infinity() : next->first;
    const Cycles end = step->first + (bytes / taken);
    if (end <= step->first) break;
    done = end <= until;
    if (done) split(end);
    else bytes -= taken * (until - step->first);
    step->second += taken;
  }
  const Cycles end = step->first;

  // Joins equal steps, so that a long wait for a full channel is one step.
  for (step = first; step != booked_.end() && step->first <= end;) {
    const bool same = step != booked_.begin() && std::abs(std::prev(step)->second - step->second) < negligible_rate;
    step = same ? booked_.erase(step) : std::next(step);
  }
  if (booked_.size() > most_steps) coarsen();
  return end;
}

void Channel::forget_before(Cycles time) {
  const auto kept = split(time);
  booked_.erase(booked_.begin(), kept);
}

Channel::Steps::iterator Channel::split(Cycles time) {
  const auto after = booked_.upper_bound(time);
  return booked_.try_emplace(after, time, after == booked_.begin() ? 0 : std::prev(after)->second);
}

// Bounds the memory of a long run: each two steps of the older half become their average.
void Channel::coarsen() {
  auto step = booked_.begin();
  for (size_t pairs = booked_.size() / 4; pairs > 0; --pairs) {
    const auto second = std::next(step);
    const double share = (second->first - step->first) / (std::next(second)->first - step->first);
    step->second = std::lerp(second->second, step->second, share);
    step = booked_.erase(second);
  }
}

}  // namespace tegula::sim
