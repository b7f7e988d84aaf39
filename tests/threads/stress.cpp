// Many host threads use the runtime at once. `make races` runs this under ThreadSanitizer.

#include <thread>

#include "support/devices.hpp"
#include "support/failures.hpp"
#include "support/onnx_bytes.hpp"

namespace tegula::testing {
namespace {

using ::testing::Each;

constexpr int threads = 6;
constexpr int steps = 30;
constexpr std::int64_t size = 64;

const Kernel add_one("add_one", [](In x, Out y) {
  for (auto [i] : tiles(y, {32})) store(y, {i}, load(x, {i}, {32}) + 1);
});

// The choices go round.
Device device(int choice) {
  constexpr const char* names[] = {"cpu", "sim:cube", "interp", "sim:rcar-v3h"};
  return Device(names[choice % std::size(names)], {.threads = 2});
}

void on_each_thread(const std::function<void(int)>& work) {
  std::vector<std::jthread> running;
  for (int thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
}

TEST(Threads, TakeTurnsOnSharedBuffersAndQueues) {
  std::vector<int> memory(size);
  const Buffer owned({size}, i32), borrowed = Buffer::wrap(memory.data(), {size});
  std::vector<Queue> shared = {Queue(device(0)), Queue(device(1))};
  const TaskGraph graph;
  on_each_thread([&](int thread) {
    Queue own(device(thread));
    for (int step = 0; step < steps; ++step) {
      Queue& queue = step % 3 == 0 ? own : shared[step % 2];
      const Event event = queue.submit(add_one, owned, owned);
      own.wait_for(event);
      queue.submit(add_one, borrowed, borrowed);
      if (step % 7 == thread) queue.wait();
      if (step % 5 == 0) event.done();
      EXPECT_FALSE(graph.dot().empty());
    }
  });
  shared.clear();
  EXPECT_THAT(owned.to_vector<int>(), Each(threads * steps));
  EXPECT_THAT(memory, Each(threads * steps));
}

// One thread's wait may start the download that another's needs.
TEST(Threads, EachGetsItsOwnBorrowedMemoryBack) {
  Queue queue(device(1));
  on_each_thread([&](int thread) {
    const std::shared_ptr<int[]> pinned = pinned_memory<int>(size, queue.device());
    for (int step = 0; step < steps; ++step) {
      std::vector<int> memory(size, thread + step);
      const Buffer borrowed = Buffer::wrap(memory.data(), {size}), middle({size}, i32, queue.device());
      queue.submit(add_one, borrowed, middle);
      queue.copy(Buffer::wrap(pinned.get(), {size}), middle);
      const Event last = queue.submit(add_one, middle, borrowed);
      if (step % 2 == 0) last.wait();
      while (!last.done()) std::this_thread::yield();
      EXPECT_THAT(memory, Each(thread + step + 2));
      EXPECT_EQ(pinned[size - 1], thread + step + 1);
    }
  });
}

TEST(Threads, ReadOneResultTogether) {
  const Buffer result({size}, i32);
  Queue queue(device(3));
  for (int step = 1; step <= steps; ++step) {
    queue.submit(add_one, result, result);
    on_each_thread([&](int /*thread*/) { EXPECT_THAT(result.to_vector<int>(), Each(step)); });
  }
}

TEST(Threads, EachHearsOfItsOwnFailures) {
  const Kernel guarded("guarded", [](InOut x) { check(x(0) % 2 == 0, "even"); });
  std::vector<Queue> queues = {Queue(device(0)), Queue(device(1))};
  on_each_thread([&](int thread) {
    for (int step = 0; step < steps; ++step) {
      const Buffer x(std::vector<int>(size, step), {size}), y({size}, i32);
      Queue first(device(thread));
      first.submit(guarded, x);
      const Event last = queues[step / 2 % 2].submit(add_one, x, y);
      if (step % 2 == 0) EXPECT_THAT(y.to_vector<int>(), Each(step + 1));
      else EXPECT_THAT([&] { last.wait(); }, fails_with(ErrorKind::fault, "even"));
    }
  });
}

TEST(Threads, ShareAModel) {
  const std::string bytes = OnnxBytes()
                                .input("x", {"rows", 2})
                                .weights("w", {2, 2}, {1, 2, 3, 4})
                                .node("y", "MatMul", {"x", "w"})
                                .output("y")
                                .model();
  for (const char* name : {"cpu", "sim:cube"}) {
    const Model model(std::as_bytes(std::span(bytes)), {.device = name, .threads = 2});
    on_each_thread([&](int thread) {
      const Tensors inputs = {{"x", Buffer(std::vector<float>(2 * thread + 2, 1), {thread + 1, 2})}};
      for (int step = 0; step < 5; ++step) EXPECT_EQ(model.run(inputs).at("y").to_vector<float>().back(), 6);
    });
  }
}

}  // namespace
}  // namespace tegula::testing
