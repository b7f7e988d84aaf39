// A first kernel: c = a + b.
//
// The lambda runs once, to record what it does. The queue compiles that record for its device, and runs it there.

#include <cstdint>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

const tg::Kernel add("add", [](tg::In a, tg::In b, tg::Out c) {
  for (auto [i] : tg::tiles(c, {256})) {  // one task for each 256 elements of c; i is the first of them
    const tg::Tile left = tg::load(a, {i}, {256});
    const tg::Tile right = tg::load(b, {i}, {256});
    tg::store(c, {i}, left + right);  // what hangs over the end reads as 0, and is never written
  }
});

int main() {
  constexpr std::int64_t n = 1000;  // no multiple of 256
  std::vector<float> a(n), b(n), expected(n);
  for (int i = 0; i < n; ++i) {
    a[i] = static_cast<float>(i);
    b[i] = 0.5f;
    expected[i] = a[i] + b[i];
  }

  tg::Queue queue;  // the device named by TEGULA_DEVICE, else "cpu"
  const tg::Buffer c({n}, tg::f32);
  queue.submit(add, tg::Buffer(a, {n}), tg::Buffer(b, {n}), c);
  const bool right = c.to_vector<float>() == expected;  // waits for the kernel; a failure throws tg::Error

  std::cout << "add on " << queue.device().name() << ": " << (right ? "right" : "WRONG") << '\n';
  return right ? 0 : 1;
}
