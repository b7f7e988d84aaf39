// Kernels for the tests of the debugger and the profiler, which find their lines by the comments. The first argument
// names one of the programs below.

#include <csignal>
#include <cstdio>
#include <functional>
#include <map>
#include <numeric>
#include <tegula/tegula.hpp>
#include <thread>

namespace tg = tegula;

namespace {

tg::Buffer counting(const tg::Shape& shape) {
  std::vector<float> values(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
  std::iota(values.begin(), values.end(), 0.0f);
  return {values, shape};
}

tg::Tile squared(const tg::Tile& value) {
  const tg::Tile result = value * value;  // in the helper
  return result + 0;
}

const tg::Kernel sums("sums", [](tg::In x, tg::Scalar scale, tg::Out y) {
  for (auto [row] : tg::tasks({x.extent(0)})) {
    tg::Tile acc = tg::zeros({4}, tg::f32);  // first statement
    for (auto i : tg::range(0, x.extent(1), 4)) {
      const tg::Tile part = tg::load(x, {row, i}, {4});  // load
      acc += squared(part);                              // add
    }
    const tg::Tile total = (tg::sum(acc, 0) * scale).named("scaled");  // after the loop
    tg::store(y, {row}, total);                                        // store
  }
});

const tg::Function factorial("factorial", [](tg::Tile n) {
  tg::Tile result = std::int64_t{1};  // in the function
  tg::when(n > 1, [&] {
    result = n * factorial(n - 1);  // recursion
  });
  return result;
});

const tg::Kernel recursive("recursive", [](tg::Out y) {
  tg::store(y, {0}, factorial(std::int64_t{4}));  // outer call
});

const tg::Kernel gang("gang", [](tg::In x, tg::Out y) {
  for (auto [t] : tg::tasks({4}, tg::Gang{.clusters = 1, .cores = 4})) {
    const tg::Scratch slot({64}, tg::f32), shared({4}, tg::f32, tg::Space::cluster);
    tg::Tile spent = std::int64_t{0};
    tg::when(t == 3, [&] {
      for (auto trip : tg::range(4000)) spent += trip;  // long loop
    });
    const tg::Token arrived = tg::copy_async(slot, x[t]);  // copy
    tg::wait(arrived);                                     // wait
    tg::store(shared, {t}, slot(1));                       // after the wait
    tg::barrier(tg::Scope::cluster);                       // barrier
    tg::store(y, {t}, shared((t + 1) % 4) + tg::cast(spent, tg::f32));
  }
});

// Each wait copies its tokens before it makes any call that knows its line.
const tg::Kernel pipelined("pipelined", [](tg::In x, tg::Out y) {
  constexpr int n = 4;
  for (auto i : tg::range(0, y.extent(0), n)) tg::store(y, {i}, tg::zeros({n}, tg::f32));
  const tg::Scratch slot({n}, tg::f32), spare({n}, tg::f32);
  tg::Token arrived = tg::copy_async(slot, x.slice({0}, {n}));
  auto first = tg::copy_async(spare, x.slice({0}, {n}));
  auto second = tg::copy_async(spare, x.slice({n}, {n}), {first});
  auto [head, corner] = std::pair(x.slice({0}, {n}), x(0));
  tg::wait(second);
  const tg::Tokens slots(2);
  tg::wait({first, second});
  for (auto j : tg::range(0, x.extent(0), n)) {
    tg::wait(arrived);
    const auto both = std::array{j + 1, j};
    tg::store(y, {j}, tg::load(slot, {0}, {n}) + head(both[0] - j) + corner);  // in the pipeline
    arrived = tg::copy_async(slot, x.slice({j + n}, {n}));
  }
  tg::wait(arrived);
});

const tg::Kernel items("items", [](tg::In x, tg::Out y) {
  for (auto [i] : tg::items({y.extent(0)})) {
    const tg::Tile value = x(i);
    tg::store(y, {i}, value + 1);  // in the item
  }
});

const tg::Kernel checked("checked", [](tg::In x) {
  for (auto [row] : tg::tasks({x.extent(0)})) {
    const tg::Tile first = x(row, 0);
    tg::check(first < 10, "the row starts with {}", first);  // check
  }
});

const tg::Kernel product("product", [](tg::In a, tg::In b, tg::Out c) {
  for (auto [i, j] : tg::tiles(c, {32, 32})) {
    tg::Tile acc = tg::zeros({32, 32}, tg::f32);
    for (auto k : tg::range(0, a.extent(1), 32)) {
      const tg::Tile left = tg::load(a, {i, k}, {32, 32}), right = tg::load(b, {k, j}, {32, 32});  // operands
      acc = tg::mma(left, right, acc);                                                             // mma
    }
    tg::store(c, {i, j}, acc);
  }
});

const tg::Kernel endless("endless", [](tg::InOut flag) {
  tg::store(flag, {1}, 1);
  tg::print("spinning");
  tg::loop_while([&] { return flag(0) == 0; }, [&] { tg::atomic_add(flag, {1}, 0); });
});

void multiply(tg::Queue& queue) {
  queue.submit(product, counting({100, 250}), counting({250, 70}), tg::Buffer({100, 70}, tg::f32)).wait();
}

void show(tg::Queue& queue, const tg::Kernel& kernel, const tg::Buffer& y, const auto&... arguments) {
  queue.submit(kernel, arguments..., y);
  for (const float value : y.to_vector<float>()) std::printf("%g ", value);
  std::puts("is the result");
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  tg::Queue queue;
  const std::map<std::string, std::function<void()>> programs = {
      {"sums", [&] { show(queue, sums, tg::Buffer({3}, tg::f32), counting({3, 10}), 0.5f); }},
      {"recursive", [&] { queue.submit(recursive, tg::Buffer({1}, tg::i64)).wait(); }},
      {"gang", [&] { show(queue, gang, tg::Buffer({4}, tg::f32), counting({4, 64})); }},
      {"pipelined", [&] { show(queue, pipelined, tg::Buffer({8}, tg::f32), counting({8})); }},
      {"items", [&] { show(queue, items, tg::Buffer({6}, tg::f32), counting({6})); }},
      {"checked", [&] { queue.submit(checked, counting({3, 6})).wait(); }},
      {"product",
       [&] {
         for (int round = 0; round < 5; ++round) multiply(queue);
       }},
      {"transfers",
       [&] {
         const tg::Buffer x = counting({1000}), y({1000}, tg::f32);
         queue.copy(y, x);
         queue.fill(x, 1.0f);
         y.to_vector<float>();
       }},
      {"endless", [&] { queue.submit(endless, tg::Buffer({2}, tg::i32)).wait(); }},
      {"crash", [&] {
         multiply(queue);
         const tg::Buffer flag({2}, tg::i32);
         const auto* const has_begun = static_cast<const volatile int*>(tg::host_memory(flag).data) + 1;
         queue.submit(endless, flag);
         while (*has_begun == 0) std::this_thread::yield();
         std::raise(SIGKILL);
       }}};
  programs.at(argv[1])();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
