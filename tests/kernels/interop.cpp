// The calls that run on the caller's thread and buffers, among queued work. tests/python has the rest.

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::testing {
namespace {

using ::testing::ElementsAre;

const Kernel scale("scale", [](Scalar factor, In x, Out y) {
  for (auto [i] : tiles(y, {16})) store(y, {i}, factor * load(x, {i}, {16}));
});

CompiledPartition negation(const Device& device) {
  Graph graph(21);
  graph.add_tensor({"x", f32, {"n"}});
  graph.add_op({"Neg", {"x"}, {"y"}});
  return graph.get_partitions(device)[0].compile();
}

OutputSource only(const Buffer& buffer) {
  return [=](std::size_t /*index*/, DType /*type*/, const Shape& /*shape*/) { return buffer; };
}

// The queue's device has memory of its own, so its copies must be fetched before each call and forgotten after it.
TEST(Interop, KeepsItsPlaceAmongQueuedWork) {
  for (const char* name : {"cpu", "sim:cube"}) {
    const Device device(name);
    Queue queue("sim:rcar-v3h");
    const Buffer x({3}, f32), y = counting({3}), early({3}, f32), late({3}, f32);
    const auto between_queued_work = [&](const auto& negate) {
      queue.submit(scale, 2.0F, counting({3}), x);
      queue.submit(scale, 3.0F, counting({3}), y);
      queue.submit(scale, 1.0F, y, early);
      negate();
      queue.submit(scale, 1.0F, y, late);
      EXPECT_THAT(numbers_of(early), ElementsAre(3, 6, 9));
      EXPECT_THAT(numbers_of(late), ElementsAre(-2, -4, -6));
    };
    between_queued_work([&] { negation(device).execute({&x, 1}, only(y)); });
    between_queued_work([&] { run_now(device, scale, std::vector<KernelArgument>{-1.0F, x, y}); });
  }
}

TEST(Interop, HostMemoryIsCurrent) {
  Queue queue("sim:cube");
  const Buffer whole({2, 3}, f32);
  queue.fill(whole, 5.0F);
  const HostMemory column = host_memory(whole.slice({0, 1}, {2, 1}));
  EXPECT_EQ(static_cast<const float*>(column.data)[column.strides[0]], 5);
  EXPECT_EQ(column.strides[0], 3);
  EXPECT_TRUE(column.writable);
}

TEST(Interop, RefusesWhatDoesNotFit) {
  const CompiledPartition compiled = negation(Device("cpu"));
  const Buffer x = counting({3});
  const auto refusal = [](const std::string& text) { return fails_with(ErrorKind::argument, text); };
  EXPECT_THAT([&] { compiled.execute({}, only(x)); }, refusal("expected 1 inputs, got 0"));
  EXPECT_THAT([&] { compiled.execute({&x, 1}, only(counting({3}, i32))); }, refusal("'y' must be f32, got i32"));
  EXPECT_THAT([&] { compiled.execute({&x, 1}, only(x), CudaStream()); }, refusal("needs a CUDA device, got cpu"));
}

}  // namespace
}  // namespace tegula::testing
