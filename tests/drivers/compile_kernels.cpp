// Compiles the kernel that its first argument names into the current folder, for tests/python/test_aot_kernels.py. A
// second argument is the target. A refusal is printed.

#include <iostream>
#include <map>
#include <numeric>
#include <tegula/tegula.hpp>

namespace tg = tegula;

namespace {

using Tensor = tg::TensorInfo;

// y = scale (x w) + shift
const tg::Kernel affine("affine", [](tg::In x, tg::In w, tg::Scalar scale, tg::Scalar shift, tg::Out y) {
  for (auto [i, j] : tg::tiles(y, {8, 64})) {
    tg::Tile sum = tg::zeros({8, 64}, tg::f32);
    for (auto k : tg::range(0, x.extent(1), 8))
      sum = tg::mma(tg::load(x, {i, k}, {8, 8}), tg::load(w, {k, j}, {8, 64}), sum);
    tg::store(y, {i, j}, scale * sum + tg::cast(shift, tg::f32));
  }
});

// Two phases, of which the second needs all of the first.
const tg::Kernel centre("centre", [](tg::InOut x, tg::Out total) {
  tg::require(x.extent(0) % 3 == 0, "whole triples");
  const std::int64_t count = x.pin(0);
  tg::store(total, {0}, tg::sum(tg::load(x, {0}, {count}), 0));
  tg::print("the total is", total(0));
  tg::when(total(0) == 100, [&] { tg::abort("a total of {}", total(0)); });
  tg::when(total(0) == 200, [&] { tg::exit(total(0)); });
  for (auto [i] : tg::tiles(x, {2})) {
    tg::check(total(0) >= 0, "no negative total");
    tg::store(x, {i}, tg::load(x, {i}, {2}) * count - total(0));
  }
});

const tg::Function triangle("triangle", [](tg::Tile n) {
  tg::Tile sum = n;
  tg::when(n > 0, [&] { sum += triangle(n - 1); });
  return sum;
});

const tg::Kernel triangles("triangles", [](tg::Args lists) {
  for (auto [i] : tg::tasks({lists[0].extent(0)})) tg::store(lists[1], {i}, triangle(lists[0](i)));
});

const tg::Kernel meeting("meeting", [](tg::Out y) {
  for (auto [task] : tg::tasks({2}, tg::Gang{.clusters = 1, .cores = 2})) {
    tg::barrier(tg::Scope::gang);
    tg::store(y, {task}, 1.0f);
  }
});

void compile(const std::string& name, const std::string& target) {
  const auto options = [&](const std::map<std::string, std::vector<tg::ExtentRange>>& shapes) {
    return tg::LibraryOptions{.name = "k", .shapes = shapes, .target = target, .threads = 3};
  };
  const Tensor numbers{"x", tg::i32, {"n"}}, total{"total", tg::i32, {1}};
  std::vector<float> weights(20 * 70);
  std::iota(weights.begin(), weights.end(), 0.0f);
  if (name == "affine")
    tg::compile_library(affine,
                        {Tensor{"x", tg::f32, {"rows", 20}}, tg::pack(tg::Buffer(weights, {20, 70})),
                         Tensor{"scale", tg::f32}, Tensor{"shift", tg::i8}, Tensor{"y", tg::f32, {"rows", 70}}},
                        options({{"x", {{0, 1000}, 20}}}));
  if (name == "centre") tg::compile_library(centre, {numbers, total}, options({{"x", {{2, 6}}}}));
  if (name == "triangles")
    tg::compile_library(triangles, {numbers, Tensor{"y", tg::i32, {"n"}}}, options({{"x", {3}}}));
  if (name == "unmet") tg::compile_library(centre, {numbers, total}, options({{"x", {4}}}));
  if (name == "pinned") tg::compile_library(centre, {numbers, total}, options({{"x", {{1, 100000}}}}));
  if (name == "open") tg::compile_library(centre, {numbers, total}, options({}));
  if (name == "few") tg::compile_library(centre, {total}, options({}));
  if (name == "constant") tg::compile_library(centre, {tg::Buffer({3}, tg::i32), total}, options({}));
  if (name == "gang") tg::compile_library(meeting, {Tensor{"y", tg::f32, {2}}}, options({}));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    compile(argv[1], argc > 2 ? argv[2] : "");
  } catch (const tg::Error& error) {
    std::cout << error.what() << '\n';
  }
}
