// Scalar loops and work-items, as a user would write them. Takes WORK THREADS.

#include <tegula/tegula.hpp>

#include "scalar_work.hpp"

namespace tg = tegula;
using bench::group_side;
using tg::In;
using tg::Out;
using tg::Tile;

namespace {

const tg::Kernel sum("sum", [](In x, In /*y*/, Out z) {
  for (auto [repeat] : tg::tasks({z.extent(0)})) {
    Tile total = 0.0f;
    for (auto i : tg::range(x.extent(0))) total += x(i);
    tg::store(z, {repeat}, total);
  }
});

const tg::Kernel sines("sines", [](In x, In /*y*/, Out z) {
  Tile total = 0.0f;
  for (auto i : tg::range(x.extent(0))) total += tg::sin(x(i));
  tg::store(z, {0}, total);
});

const tg::Kernel saxpy("saxpy", [](In x, In y, Out z) {
  for (auto [i] : tg::items({z.extent(0)})) tg::store(z, {i}, 2 * x(i) + y(i));
});

const tg::Kernel stencil("stencil", [](In x, In y, Out z) {
  for (auto [i, j] : tg::items({z.extent(0), z.extent(1)})) {
    Tile total = 0.0f;
    for (int tap = 0; tap < 25; ++tap) total += y(0, tap) * x(i + tap / 5 - 2, j + tap % 5 - 2);
    tg::store(z, {i, j}, total);
  }
});

const tg::Kernel mandelbrot("mandelbrot", [](In /*x*/, In /*y*/, Out z) {
  for (auto [i, j] : tg::items({z.extent(0), z.extent(1)})) {
    const Tile re = 3 * tg::cast(j, tg::f32) / bench::square_side - 2,
               im = 3 * tg::cast(i, tg::f32) / bench::square_side - 1.5;
    Tile a = 0.0f, b = 0.0f, steps = 0;
    tg::loop_while([&] { return (steps < bench::most_steps) & (a * a + b * b <= 4); },
                   [&] {
                     const Tile next = a * a - b * b + re;
                     b = 2 * a * b + im;
                     a = next;
                     steps += 1;
                   });
    tg::store(z, {i, j}, tg::cast(steps, tg::f32));
  }
});

const tg::Kernel tiled_matmul("tiled_matmul", [](In x, In y, Out z) {
  for (auto [i, j] : tg::items({z.extent(0), z.extent(1)}, {group_side, group_side})) {
    const tg::Scratch left({group_side, group_side}, tg::f32, tg::Space::cluster);
    const tg::Scratch right({group_side, group_side}, tg::f32, tg::Space::cluster);
    const Tile row = tg::local_id(0), column = tg::local_id(1);
    Tile total = 0.0f;
    for (auto first : tg::range(0, x.extent(1), group_side)) {
      tg::store(left, {row, column}, x(i, first + column));
      tg::store(right, {row, column}, y(first + row, j));
      tg::barrier(tg::Scope::group);
      for (auto k : tg::range(group_side)) total += left(row, k) * right(k, column);
      tg::barrier(tg::Scope::group);
    }
    tg::store(z, {i, j}, total);
  }
});

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) throw std::invalid_argument("expected WORK THREADS");
  const bench::ScalarWork work(argv[1]);
  const auto buffer_of = [&](const bench::Floats& values) {
    return tg::Buffer(values, work.side == 0 || work.name == "saxpy" ? tg::Shape{std::ssize(values)}
                                                                     : tg::Shape{work.side, work.side});
  };
  const tg::Buffer x = buffer_of(work.x), y = buffer_of(work.y);
  const tg::Buffer z(work.side > 0 ? x.shape() : tg::Shape{work.name == "sum" ? bench::sums_in_a_call : 1}, tg::f32);
  tg::Queue queue(tg::Device("cpu", {.threads = std::stoi(argv[2])}));
  for (const tg::Kernel* kernel : {&sum, &sines, &saxpy, &stencil, &mandelbrot, &tiled_matmul})
    if (kernel->name() == work.name)
      work.measure([&] { queue.submit(*kernel, x, y, z); }, [&] { queue.wait(); },
                   [&] { return z.to_vector<float>(); });
}
