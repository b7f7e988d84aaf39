#include "profiler/roof.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "tegula/tegula.hpp"

namespace tegula::profiler {
namespace {

constexpr double long_enough_seconds = 0.02;
constexpr double patience_seconds = 0.25;

// The first run pays for pages and uploads.
double least_seconds(const std::function<Event()>& run) {
  run().wait();
  double least = INFINITY, spent = 0;
  for (int round = 0; round < 30 && spent < patience_seconds; ++round) {
    const double seconds = run().elapsed_ms() / 1e3;
    least = std::min(least, seconds);
    spent += seconds;
  }
  return least;
}

Buffer filled(Queue& queue, const Shape& shape, DType type) {
  Buffer buffer(shape, type);
  queue.fill(buffer, 3).wait();
  return buffer;
}

double product_seconds(Queue& queue, DType type, int64_t size) {
  const bool is_bytes = type == i8 || type == u8;
  const Tensors inputs = {{"a", filled(queue, {size, size}, is_bytes ? u8 : type)}};
  Graph graph(21);
  graph.add_tensor({"a", inputs.at("a").dtype(), {size, size}});
  graph.add_constant("b", filled(queue, {size, size}, type));
  graph.add_op({is_bytes ? "MatMulInteger" : "MatMul", {"a", "b"}, {"product"}});
  const CompiledPartition compiled = graph.get_partitions(queue.device()).at(0).compile();
  const Tensors outputs = compiled.make_outputs(inputs);
  return least_seconds([&] { return compiled.execute(queue, inputs, outputs); });
}

}  // namespace

double measure_operations_per_second(const Device& device, DType type) {
  Queue queue(device);
  double best = 0;
  for (const int64_t size : {384, 1536, 6144}) {
    const double seconds = product_seconds(queue, type, size);
    best = std::max(best, 2 * std::pow(size, 3) / seconds);
    if (seconds * 4 > long_enough_seconds) break;
  }
  return best;
}

double measure_bytes_per_second(const Device& device) {
  constexpr int64_t width = 1024, row = 32 * width;
  const Kernel read("read", [](In x, Out sums) {
    for (auto [i] : tasks({x.extent(0)})) {
      Tile total = zeros({width}, f32);
      for (auto j : range(0, row, width)) total += load(x[i], {j}, {width});
      store(sums, {i}, sum(total, 0));
    }
  });
  Queue queue(device);
  const int64_t bytes = int64_t{device.target().kind == DeviceKind::gpu ? 512 : 256} << 20, rows = bytes / 4 / row;
  const Buffer x = filled(queue, {rows, row}, f32), sums({rows}, f32);
  return static_cast<double>(bytes) / least_seconds([&] { return queue.submit(read, x, sums); });
}

}  // namespace tegula::profiler
