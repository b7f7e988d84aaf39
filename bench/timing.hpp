#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace bench {

template <class Work>
double milliseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

inline double percentile(std::vector<double> times, int percent) {
  std::ranges::sort(times);
  return times[times.size() * percent / 100];
}

// The median time of one `call`, over about half a second. Calls go in batches, each ended by `finish`, so that neither
// the clock nor the wait counts against a short one.
template <class Call, class Finish = void (*)()>
double median_ms(const Call& call, const Finish& finish = [] {}) {
  int calls = 1;
  const auto batch = [&] {
    for (int i = 0; i < calls; ++i) call();
    finish();
  };
  for (double warming_ms = 0; warming_ms < 150;) {
    const double batch_ms = milliseconds_of(batch);
    warming_ms += batch_ms;
    if (batch_ms < 10) calls *= 2;
  }
  std::vector<double> times;
  for (double total_ms = 0; times.size() < 5 || total_ms < 500;) total_ms += times.emplace_back(milliseconds_of(batch));
  return percentile(times, 50) / calls;
}

}  // namespace bench
