// Real scalar programs: a recursive quicksort in core memory, and four tasks that recurse to different depths and meet.
//
// It runs on a simulated device, whose checker watches every access. Another may be named: 11_recursion cpu

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

constexpr int count = 64;

void exchange(const tg::View& keys, const tg::Tile& i, const tg::Tile& j) {
  const tg::Tile first = keys(i);
  tg::store(keys, {i}, keys(j));
  tg::store(keys, {j}, first);
}

// A function that calls itself is not inlined. Sorted keys would take it 64 calls deep, which is the default limit.
const tg::Function quicksort("quicksort", [](tg::View keys) {
  const tg::Tile last = keys.extent(0) - 1;
  tg::when(last > 0, [&] {
    tg::Tile lower = std::int64_t{0};
    for (auto i : tg::range(last)) {
      tg::when(keys(i) < keys(last), [&] {
        exchange(keys, i, lower);
        lower += 1;
      });
    }
    exchange(keys, lower, last);
    quicksort(keys.slice({0}, {lower}));
    quicksort(keys.slice({lower + 1}, {last - lower}));
  });
});

const tg::Kernel sort("sort", [](tg::InOut keys) {
  const tg::Scratch near({count}, tg::i32, tg::Space::core);
  tg::copy(near, keys);
  quicksort(near);
  tg::copy(keys, near);
});

const tg::Function factorial("factorial",
                             [](tg::Tile n) {
                               tg::Tile result = std::int64_t{1};
                               tg::when(n > 1, [&] { result = n * factorial(n - 1); });
                               return result;
                             },
                             {.depth = 20});

// After the barrier each task reads what its neighbour found.
const tg::Kernel meet("meet", [](tg::Out found, tg::Out sums) {
  for (auto [task] : tg::tasks({4}, tg::Gang{.clusters = 1, .cores = 4})) {
    tg::store(found, {task}, factorial(5 * task + 1));
    tg::barrier(tg::Scope::cluster);
    tg::store(sums, {task}, found(task) + found((task + 1) % 4));
  }
});

int main(int argc, char** argv) {
  tg::Queue queue(argc > 1 ? argv[1] : "sim:mlu270");
  std::vector<std::int32_t> keys(count);
  for (int i = 0; i < count; ++i) keys[i] = i * i * 37 % 101 - 50;
  bool right = true;
  for (const char* order : {"Shuffled", "Sorted"}) {
    const tg::Buffer sorted(keys, {count});
    const double ms = queue.submit(sort, sorted).elapsed_ms();
    std::cout << order << " keys take " << ms * 1000 << (argc > 1 ? " us\n" : " modelled us\n");
    std::ranges::sort(keys);
    right = right && sorted.to_vector<std::int32_t>() == keys;
  }

  const tg::Buffer found({4}, tg::i64), sums({4}, tg::i64);
  queue.submit(meet, found, sums);
  constexpr std::int64_t six = 720, eleven = 39916800, sixteen = 20922789888000;
  right = right && sums.to_vector<std::int64_t>() == std::vector{1 + six, six + eleven, eleven + sixteen, sixteen + 1};
  std::cout << (right ? "right\n" : "WRONG\n");
  return right ? 0 : 1;
}
