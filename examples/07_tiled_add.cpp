// A scratchpad accelerator computes only on tiles that have been copied into a core's own memory. The first kernel says
// nothing of that: the compiler makes the copies, and overlaps them with the work. The second does the same by hand.
//
// All times are modelled.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

constexpr std::int64_t height = 4, width = 512;  // of a tile

const tg::Kernel automatic("automatic", [](tg::In a, tg::In b, tg::Out c) {
  for (auto [i, j] : tg::tiles(c, {height, width}))
    tg::store(c, {i, j}, tg::load(a, {i, j}, {height, width}) + tg::load(b, {i, j}, {height, width}));
});

// Each core takes its tiles in turn. While it adds in one slot, the other is being filled and emptied.
const tg::Kernel ping_pong("ping_pong", [](tg::In a, tg::In b, tg::Out c) {
  const int cores = tg::target().clusters * tg::target().cores_per_cluster;
  const tg::Tile across = (c.extent(1) + width - 1) / width;
  const tg::Tile count = (c.extent(0) + height - 1) / height * across;
  const auto part = [&](const tg::View& view, const tg::Tile& number) {
    return view.slice({number / across * height, number % across * width}, {height, width});
  };
  for (auto [core] : tg::tasks({cores})) {
    const tg::Shape slots = {2, height, width};
    const tg::Scratch as(slots, tg::f32), bs(slots, tg::f32), cs(slots, tg::f32);
    tg::Tokens loaded(2), stored(2);
    const auto fetch = [&](const tg::Tile& slot, const tg::Tile& number) {
      tg::when(number < count, [&] {
        const tg::Token first = tg::copy_async(as[slot], part(a, number));
        loaded[slot] = tg::copy_async(bs[slot], part(b, number), {first});
      });
    };
    fetch(0, core);
    for (auto number : tg::range(core, count, cores)) {
      const tg::Tile slot = number / cores % 2;
      fetch(1 - slot, number + cores);
      tg::wait({loaded[slot], stored[slot]});
      tg::store(cs[slot], {0, 0},
                tg::load(as[slot], {0, 0}, {height, width}) + tg::load(bs[slot], {0, 0}, {height, width}));
      stored[slot] = tg::copy_async(part(c, number), cs[slot]);
    }
    tg::wait(stored);
  }
});

// On one core, and adding b several times over, so that there is enough work to hide the copies behind.
tg::Kernel repeated(int additions, int stages) {
  return {"repeated", [=](tg::In a, tg::In b, tg::Out c) {
            for (auto i : tg::range(0, c.extent(0), height).stages(stages)) {
              tg::Tile sum = tg::load(a, {i, 0}, {height, width});
              const tg::Tile term = tg::load(b, {i, 0}, {height, width});
              for (int left = additions; left > 0; --left) sum += term;
              tg::store(c, {i, 0}, sum);
            }
          }};
}

bool all_right = true;

// Returns the microseconds that the kernel takes to compute a + b * additions.
double run(tg::Queue& queue, const tg::Kernel& kernel, const tg::Shape& shape, int additions = 1) {
  std::vector<float> a, b, expected;
  for (std::int64_t at = 0; at < shape[0] * shape[1]; ++at)
    expected.push_back(a.emplace_back(at % 1009) + b.emplace_back(at % 13) * static_cast<float>(additions));
  const tg::Buffer c(shape, tg::f32);
  const tg::Event done = queue.submit(kernel, tg::Buffer(a, shape), tg::Buffer(b, shape), c);
  all_right = all_right && c.to_vector<float>() == expected;
  return done.elapsed_ms() * 1000;
}

int main() {
  for (const char* device : {"sim:mlu270", "sim:rcar-v3h", "sim:cube"}) {
    tg::Queue queue(device);
    std::printf("%s, in modelled microseconds\n", device);

    const tg::Shape ragged = {403, 1999};
    const double by_compiler = run(queue, automatic, ragged), by_hand = run(queue, ping_pong, ragged);
    std::printf("  all cores: automatic %.1f, by hand %.1f, a ratio of %.3f\n", by_compiler, by_hand,
                by_compiler / by_hand);

    // With one stage nothing overlaps, so two runs tell the copies' time from the additions'.
    const tg::Shape tall = {403, 509};
    const double once = run(queue, repeated(1, 1), tall);
    const double each = run(queue, repeated(2, 1), tall, 2) - once, copying = once - each;
    const int additions = static_cast<int>(std::lround(copying / each));
    const double single = run(queue, repeated(additions, 1), tall, additions);
    const double twofold = run(queue, repeated(additions, 2), tall, additions);
    std::printf("  one core:  copies %.1f, %d additions %.1f; one buffer %.1f, two %.1f, a gain of %.2f\n", copying,
                additions, additions * each, single, twofold, single / twofold);

    all_right = all_right && by_compiler <= 1.05 * by_hand && single >= 1.7 * twofold;
  }

  const tg::Buffer a({8, 8}, tg::f32), c({8, 8}, tg::f32);
  tg::Queue queue("sim:rcar-v3h");
  queue.fill(a, 0.0f);
  std::printf("\nWhat the automatic kernel keeps on sim:rcar-v3h:\n%s",
              queue.submit(automatic, a, a, c).memory_table().c_str());
  return all_right ? 0 : 1;
}
