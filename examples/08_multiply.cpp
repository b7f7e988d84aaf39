// Where the time goes on an accelerator: one multiply of 16,384 floats in four steps, and counters that say why.
//
// The device is simulated, so every time is modelled. Another may be named: 08_multiply sim:rcar-v3h

#include <cstdint>
#include <cstdio>
#include <limits>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;
using tg::Counter;
using tg::Space;

// Without this, the compiler would turn the first two steps into vector code by itself.
constexpr tg::KernelOptions as_written{.vectorise = false};

// Each element makes three trips to DRAM, and the core waits for each.
const tg::Kernel scalar_in_dram(
    "scalar in DRAM",
    [](tg::In x, tg::In y, tg::Out z) {
      for (auto i : tg::range(z.extent(0))) tg::store(z, {i}, x(i) * y(i));
    },
    as_written);

constexpr int block = 4096;

// Copies a block of each operand into core memory, lets `multiply` leave the product in the first, and copies it out.
void through_core_memory(tg::In x, tg::In y, tg::Out z, tg::Tile at, void (*multiply)(tg::View, tg::View)) {
  const tg::Scratch a({block}, tg::f32), b({block}, tg::f32);
  tg::copy(a, x.slice({at}, {block}));
  tg::copy(b, y.slice({at}, {block}));
  multiply(a, b);
  tg::copy(z.slice({at}, {block}), a);
}

void one_by_one(tg::View a, tg::View b) {
  for (auto i : tg::range(block)) tg::store(a, {i}, a(i) * b(i));
}

void all_at_once(tg::View a, tg::View b) { tg::store(a, {0}, tg::load(a, {0}, {block}) * tg::load(b, {0}, {block})); }

const tg::Kernel scalar_on_chip(
    "scalar on chip",
    [](tg::In x, tg::In y, tg::Out z) {
      for (auto at : tg::range(0, z.extent(0), block)) through_core_memory(x, y, z, at, one_by_one);
    },
    as_written);

const tg::Kernel vector("vector", [](tg::In x, tg::In y, tg::Out z) {
  for (auto at : tg::range(0, z.extent(0), block)) through_core_memory(x, y, z, at, all_at_once);
});

// Four blocks make four tasks. Their cores share DRAM's bandwidth, and the launch costs what it did.
const tg::Kernel four_cores("four cores", [](tg::In x, tg::In y, tg::Out z) {
  for (auto [at] : tg::tiles(z, {block})) through_core_memory(x, y, z, at, all_at_once);
});

// The difference of two readings of a counter measures the ops between them.
const tg::Kernel counted("counted", [](tg::In x, tg::In y, tg::Out z, tg::Out counts) {
  const auto read_counters = [] {
    return std::vector{tg::counter(Counter::vector_bytes), tg::counter(Counter::bytes_read, Space::core),
                       tg::counter(Counter::bytes_written, Space::core)};
  };
  const tg::Scratch a({64}, tg::f32), b({64}, tg::f32), product({64}, tg::f32);
  tg::copy(a, x);
  tg::copy(b, y);
  const std::vector<tg::Tile> before = read_counters();
  tg::store(product, {0}, tg::load(a, {0}, {64}) * tg::load(b, {0}, {64}));
  const std::vector<tg::Tile> after = read_counters();
  tg::copy(z, product);
  for (int which = 0; which < 3; ++which) tg::store(counts, {which}, after[which] - before[which]);
});

int main(int argc, char** argv) {
  constexpr int n = 16384;
  std::vector<float> xs(n), ys(n), expected(n);
  for (int i = 0; i < n; ++i) {
    xs[i] = 0.5f * static_cast<float>(i);
    ys[i] = static_cast<float>(i % 7 - 3);
    expected[i] = xs[i] * ys[i];
  }
  const tg::Buffer x(xs, {n}), y(ys, {n});
  tg::Queue queue(argc > 1 ? argv[1] : "sim:mlu270");

  const bool simulated = queue.device().target().kind == tg::DeviceKind::sim;  // other devices count nothing
  bool right = true;
  double previous_ms = std::numeric_limits<double>::infinity();
  std::printf("%-16s %12s %12s %14s\n", queue.device().name().c_str(), simulated ? "modelled us" : "us", "scalar ops",
              "vector bytes");
  for (const tg::Kernel* kernel : {&scalar_in_dram, &scalar_on_chip, &vector, &four_cores}) {
    const tg::Buffer z({n}, tg::f32);
    const tg::Event run = queue.submit(*kernel, x, y, z);
    std::printf("%-16s %12.1f %12ld %14ld\n", kernel->name().c_str(), run.elapsed_ms() * 1000,
                run.count(Counter::scalar_ops), run.count(Counter::vector_bytes));
    right = right && z.to_vector<float>() == expected && (!simulated || run.elapsed_ms() < previous_ms);
    previous_ms = run.elapsed_ms();
  }

  const tg::Buffer z({64}, tg::f32), counts({3}, tg::i64);
  queue.submit(counted, x.slice({0}, {64}), y.slice({0}, {64}), z, counts);
  const std::vector<std::int64_t> bytes = counts.to_vector<std::int64_t>();
  std::printf("64 floats: %ld bytes computed, %ld read, %ld written\n", bytes[0], bytes[1], bytes[2]);
  expected.resize(64);
  right =
      right && z.to_vector<float>() == expected && (!simulated || bytes == std::vector<std::int64_t>{256, 512, 256});

  std::puts(!right ? "WRONG" : simulated ? "right, and each step is faster than the last" : "right");
  return right ? 0 : 1;
}
