// The same loops in C++, built with and without -ffast-math. Takes WORK.

#include "scalar_work.hpp"

namespace {

[[gnu::noinline]] void sum(const bench::Floats& x, volatile float& result) {
  float total = 0;
  for (const float value : x) total += value;
  result = total;
}

[[gnu::noinline]] void sines(const bench::Floats& x, volatile float& result) {
  float total = 0;
  for (const float value : x) total += std::sin(value);
  result = total;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) throw std::invalid_argument("expected WORK");
  const bench::ScalarWork work(argv[1]);
  volatile float result = 0;
  const auto call = [&] {
    if (work.name == "sines") return sines(work.x, result);
    for (int repeat = 0; repeat < bench::sums_in_a_call; ++repeat) sum(work.x, result);
  };
  work.measure(call, [] {}, [&] { return bench::Floats{result}; });
}
