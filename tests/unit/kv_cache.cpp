// Outputs that grow in place, as key-value caches do.

#include <gmock/gmock.h>

#include "api/compiled.hpp"
#include "exec/executor.hpp"
#include "graph/ops/tensor.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::graph {
namespace {

using ::testing::ElementsAre;
using Floats = std::vector<float>;

// Appends a column to two rows, and sums each.
Graph appending() {
  Builder builder;
  const Value past = builder.input("past", f32, {2, builder.symbol("n")});
  const Value present = builder.concatenate({past, builder.input("next", f32, {2, 1})}, 1);
  builder.output("present", present);
  builder.output("sums", builder.reduce(Reduction::sum, present, {1}, false));
  return std::move(builder).finish();
}

const std::byte* address(const Buffer& buffer) { return runtime::state_of(buffer).data; }

class Growing : public ::testing::Test {
 protected:
  std::vector<Buffer> append(const Buffer& past, float value, std::vector<Buffer> outputs = {}) {
    const Buffer inputs[] = {past, Buffer(Floats{value, -value}, {2, 1})};
    executor.run({past.shape()[1]}, inputs, outputs);
    return outputs;
  }

  Executor executor{appending(), Device("cpu"), Device("interp"), Device("cpu"), {}};
  const Buffer empty{{2, 0}, f32};
};

TEST_F(Growing, ACacheMovesOnlyWhenItsRoomRunsOut) {
  Buffer cache = empty;
  int moves = 0;
  for (int step = 1; step <= 200; ++step) {
    const std::vector<Buffer> outputs = append(cache, static_cast<float>(step));
    moves += address(outputs[0]) != address(cache) ? 1 : 0;
    cache = outputs[0];
    ASSERT_THAT(outputs[1].to_vector<float>(), ElementsAre(step * (step + 1) / 2, -step * (step + 1) / 2));
  }
  EXPECT_LE(moves, 6);
  EXPECT_EQ(cache.to_vector<float>()[205], -6);
}

TEST_F(Growing, TwoContinuationsOfOnePastStayApart) {
  const Buffer past = append(empty, 1)[0];
  const Buffer first = append(past, 2)[0], second = append(past, 3)[0];
  EXPECT_EQ(address(first), address(past));
  EXPECT_THAT(first.to_vector<float>(), ElementsAre(1, 2, -1, -2));
  EXPECT_THAT(second.to_vector<float>(), ElementsAre(1, 3, -1, -3));
  EXPECT_THAT(append(first.slice({0, 0}, {2, 1}), 4)[0].to_vector<float>(), ElementsAre(1, 4, -1, -4));
  EXPECT_THAT(first.to_vector<float>(), ElementsAre(1, 2, -1, -2));
  EXPECT_FALSE(runtime::state_of(first).writable);
}

TEST_F(Growing, AContinuationThatWasDroppedGivesItsRoomBack) {
  const Buffer past = append(empty, 1)[0];
  append(past, 2);
  const Buffer again = append(past, 3)[0];
  EXPECT_EQ(address(again), address(past));
  EXPECT_THAT(again.to_vector<float>(), ElementsAre(1, 3, -1, -3));
}

TEST_F(Growing, TheCallersSlicesOfOneBufferGrowInPlace) {
  const Buffer room(Floats{1, 2, 9, 9, 5, 6, 9, 9}, {2, 4}), sums({2}, f32);
  append(room.slice({0, 0}, {2, 2}), 3, {room.slice({0, 0}, {2, 3}), sums});
  EXPECT_THAT(room.to_vector<float>(), ElementsAre(1, 2, 3, 9, 5, 6, -3, 9));
  EXPECT_THAT(sums.to_vector<float>(), ElementsAre(6, 8));
  append(room.slice({0, 1}, {2, 2}), 7, {room.slice({0, 0}, {2, 3}), sums});
  EXPECT_THAT(room.to_vector<float>(), ElementsAre(2, 3, 7, 9, 6, -3, -7, 9));
}

// The simulated device counts every byte that its kernels write.
TEST(InPlace, AScatterWritesOnlyItsRows) {
  constexpr int64_t rows = 512, columns = 64;
  Builder builder;
  const auto input = [&](const char* name, DType type, const Dims& shape) {
    return ops::Tensor(builder, builder.input(name, type, shape));
  };
  const ops::Tensor past = input("past", f32, {rows, columns}), at = input("at", i64, {1});
  builder.output("present", past.scatter(at, input("row", f32, {1, columns}), 0).value());
  const Device device("sim:cube");
  const CompiledPartition update = api::compile(std::move(builder).finish(), device, {});

  const Buffer cache({rows, columns}, f32), other({rows, columns}, f32);
  const Tensors inputs = {
      {"past", cache}, {"at", Buffer(std::vector<int64_t>{2}, {1})}, {"row", Buffer(Floats(columns, 7), {1, columns})}};
  Queue queue(device);
  const auto bytes_written = [&](const Buffer& present) {
    return update.execute(queue, inputs, {{"present", present}}).count(Counter::bytes_written, Space::global);
  };
  EXPECT_GT(bytes_written(other), rows * columns * 4);
  EXPECT_EQ(cache.to_vector<float>()[2 * columns], 0);
  EXPECT_EQ(bytes_written(cache), columns * 4);
  EXPECT_EQ(cache.to_vector<float>(), other.to_vector<float>());
}

}  // namespace
}  // namespace tegula::graph
