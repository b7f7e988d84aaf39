#pragma once

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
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

// A turn, as method.py gives them: the cores were another contestant's, so it starts by warming up.
inline constexpr double warming_ms = 20, turn_ms = 80;

// Prints what `turn` measures, once for each line of standard input.
template <class Turn>
void take_turns(const Turn& turn) {
  std::cout << "ready\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) std::cout << turn() << '\n' << std::flush;
}

// The median time of one `call`, over a turn. Calls go in batches, each ended by `finish`, so that neither the clock
// nor the wait counts against a short one.
template <class Call, class Finish = void (*)()>
double median_ms(const Call& call, const Finish& finish = [] {}) {
  int calls = 1;
  const auto batch = [&] {
    for (int i = 0; i < calls; ++i) call();
    finish();
  };
  for (double spent_ms = 0; spent_ms < warming_ms;) {
    const double batch_ms = milliseconds_of(batch);
    spent_ms += batch_ms;
    if (batch_ms < 4) calls *= 2;
  }
  std::vector<double> times;
  for (double spent_ms = 0; spent_ms < turn_ms;) spent_ms += times.emplace_back(milliseconds_of(batch));
  return percentile(times, 50) / calls;
}

}  // namespace bench
