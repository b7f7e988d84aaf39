// A 2-D convolution with halos, moved step by step from DRAM to the cores of a simulated R-Car V3H.
//
// Each output tile needs a rim of input around it, its halo. Beyond the image a load or a copy gives 0, so no step has
// code for the edges.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;
using std::int64_t;

constexpr int64_t height = 470, width = 636;  // multiples of no tile
constexpr int64_t halo = 2, taps = 2 * halo + 1;
constexpr int64_t rows = 8, columns = 32;  // of a tile; a task takes one column of tiles
constexpr int64_t band = 64;               // the rows that go through chip memory at a time

// Whole numbers, so that every order of adding gives the same sum.
float weight(int64_t dy, int64_t dx) { return static_cast<float>(2 + dy * taps + dx); }

// The tile whose halo starts at (i, j) of the view.
tg::Tile filter(const tg::View& source, const tg::Tile& i, const tg::Tile& j) {
  tg::Tile sum = tg::zeros({rows, columns}, tg::f32);
  for (int64_t dy = 0; dy < taps; ++dy)
    for (int64_t dx = 0; dx < taps; ++dx) sum += weight(dy, dx) * tg::load(source, {i + dy, j + dx}, {rows, columns});
  return sum;
}

// In all three kernels, x starts `above` rows higher than y.

// Steps 1 and 2: every tap is read from wherever x is.
const tg::Kernel direct("direct", [](tg::In x, tg::Scalar above, tg::Out y) {
  for (auto [j] : tg::tiles(y[0], {columns}))
    for (auto i : tg::range(0, y.extent(0), rows)) tg::store(y, {i, j}, filter(x, i + above - halo, j - halo));
});

tg::View with_halo(const tg::View& x, const tg::Tile& i, const tg::Tile& j) {
  return x.slice({i - halo, j - halo}, {rows + 2 * halo, columns + 2 * halo});
}

// Step 3: a tile and its halo come into core memory once. As planes, x and y can only be copied.
const tg::Kernel tiled("tiled", [](tg::Plane<tg::In> x, tg::Scalar above, tg::Plane<tg::Out> y) {
  for (auto [j] : tg::tiles(y[0], {columns})) {
    const tg::Scratch in({rows + 2 * halo, columns + 2 * halo}, tg::f32), out({rows, columns}, tg::f32);
    for (auto i : tg::range(0, y.extent(0), rows)) {
      tg::copy(in, with_halo(x, i + above, j));
      tg::store(out, {0, 0}, filter(in, 0, 0));
      tg::copy(y.slice({i, j}, {rows, columns}), out);
    }
  }
});

// Step 4: with two of each buffer, the next tile arrives and the last one leaves while this one is computed.
const tg::Kernel buffered("buffered", [](tg::Plane<tg::In> x, tg::Scalar above, tg::Plane<tg::Out> y) {
  for (auto [j] : tg::tiles(y[0], {columns})) {
    const tg::Scratch in({2, rows + 2 * halo, columns + 2 * halo}, tg::f32), out({2, rows, columns}, tg::f32);
    tg::Token arrived = tg::copy_async(in[0], with_halo(x, above, j));
    tg::Tokens left(2);
    for (auto i : tg::range(0, y.extent(0), rows)) {
      const tg::Tile p = i / rows % 2;
      tg::wait({arrived, left[p]});
      tg::when(i + rows < y.extent(0), [&] { arrived = tg::copy_async(in[1 - p], with_halo(x, i + rows + above, j)); });
      tg::store(out[p], {0, 0}, filter(in[p], 0, 0));
      left[p] = tg::copy_async(y.slice({i, j}, {rows, columns}), out[p]);
    }
    tg::wait(arrived);
    tg::wait(left);
  }
});

// Each band is copied in, filtered and copied out, on three queues. Their order follows from the buffers that they
// touch, so with two pairs of those the copies overlap the kernels.
std::vector<tg::Event> through_chip(const tg::Device& device, const tg::Kernel& kernel, const tg::Buffer& image,
                                    const tg::Buffer& result) {
  const auto on_chip = [&](int64_t lines) { return tg::Buffer({lines, width}, tg::f32, device, tg::Chip::required); };
  const tg::Buffer inputs[] = {on_chip(band + 2 * halo), on_chip(band + 2 * halo)};
  const tg::Buffer outputs[] = {on_chip(band), on_chip(band)};
  tg::Queue upload(device), compute(device), download(device);
  std::vector<tg::Event> events;
  for (int64_t top = 0; top < height; top += band) {
    const int64_t first = std::max<int64_t>(top - halo, 0), last = std::min(top + band + halo, height);
    const tg::Buffer in = inputs[top / band % 2].slice({0, 0}, {last - first, width});
    const tg::Buffer out = outputs[top / band % 2].slice({0, 0}, {std::min(band, height - top), width});
    events.push_back(upload.copy(in, image.slice({first, 0}, in.shape())));
    events.push_back(compute.submit(kernel, in, top - first, out));
    events.push_back(download.copy(result.slice({top, 0}, out.shape()), out));
  }
  return events;
}

std::vector<float> on_the_host(const std::vector<float>& image) {
  std::vector<float> result(image.size());
  for (int64_t i = 0; i < height; ++i)
    for (int64_t j = 0; j < width; ++j)
      for (int64_t y = std::max<int64_t>(i - halo, 0); y <= std::min(i + halo, height - 1); ++y)
        for (int64_t x = std::max<int64_t>(j - halo, 0); x <= std::min(j + halo, width - 1); ++x)
          result[i * width + j] += weight(y - i + halo, x - j + halo) * image[y * width + x];
  return result;
}

int main() {
  std::vector<float> pixels(height * width);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<float>(i * i % 251);
  const std::vector<float> expected = on_the_host(pixels);
  const tg::Buffer image(pixels, {height, width});
  const tg::Device device("sim:rcar-v3h");

  struct Step {
    const char* name;
    const tg::Kernel& kernel;
    bool uses_chip;
  };
  const Step steps[] = {{"from DRAM", direct, false},
                        {"through chip memory", direct, true},
                        {"tiled into core memory", tiled, true},
                        {"double-buffered", buffered, true}};
  std::printf("%-24s %12s %14s %14s\n", "5 x 5 filter", "modelled ms", "KB from DRAM", "KB from chip");
  bool passed = true;
  double before = 1e300;
  for (const Step& step : steps) {
    const tg::Buffer result({height, width}, tg::f32);
    const std::vector<tg::Event> events =
        step.uses_chip ? through_chip(device, step.kernel, image, result)
                       : std::vector{tg::Queue(device).submit(step.kernel, image, int64_t{0}, result)};
    const auto kilobytes_from = [&](tg::Space space) {
      int64_t bytes = 0;
      for (const tg::Event& event : events) bytes += event.count(tg::Counter::bytes_read, space);
      return static_cast<double>(bytes) / 1e3;
    };
    const double time = tg::elapsed_ms(events);
    const bool right = result.to_vector<float>() == expected;
    std::printf("%-24s %12.3f %14.0f %14.0f  %s\n", step.name, time, kilobytes_from(tg::Space::global),
                kilobytes_from(tg::Space::chip), right ? "right" : "WRONG");
    passed = passed && right && time < before;
    before = time;
  }
  return passed ? 0 : 1;
}
