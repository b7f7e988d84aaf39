#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace bench {

// The median time of one `call`, over about a second. Calls go in batches, each ended by `finish`, so that neither the
// clock nor the wait counts against a short one.
template <class Call, class Finish = void (*)()>
double median_ms(const Call& call, const Finish& finish = [] {}) {
  const auto time_batch = [&](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    finish();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  for (double warming_ms = 0; warming_ms < 200;) warming_ms += time_batch(1);
  int calls = 1;
  while (time_batch(calls) < 20) calls *= 2;

  std::vector<double> times;
  for (double total_ms = 0; times.size() < 10 || total_ms < 1000;) total_ms += times.emplace_back(time_batch(calls));
  std::ranges::sort(times);
  return times[times.size() / 2] / calls;
}

}  // namespace bench
