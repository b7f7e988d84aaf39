// What the segments of a model share, and keep in place.

#include <gmock/gmock.h>

#include "plan/constant_pool.hpp"
#include "support/onnx_bytes.hpp"
#include "tegula/tegula.hpp"

namespace tegula {
namespace {

using testing::OnnxBytes;
using Floats = std::vector<float>;

const std::byte* address(const Buffer& buffer) { return runtime::state_of(buffer).data; }

// A field of onnx.proto, of fewer than 2^14 bytes.
std::string field(int number, const std::string& bytes) {
  return std::string{char(number * 8 + 2), char(bytes.size() % 128 + 128), char(bytes.size() / 128)} + bytes;
}

// A graph's node, with one output.
std::string node(const std::string& output, const std::string& op, const std::vector<std::string>& inputs,
                 const std::string& attributes = "") {
  std::string message = field(2, output) + field(4, op) + attributes;
  for (const std::string& input : inputs) message += field(1, input);
  return field(1, message);
}

// A node's attribute that is a graph.
std::string branch(const std::string& name, const std::string& nodes, const std::string& output) {
  return field(5, field(1, name) + field(6, nodes + field(12, field(1, output))) + "\xa0\x01\x05");
}

// present = `cached` ? past and x w, joined : x w. Protobuf merges the second graph into the first.
Model merged_decoder() {
  const std::string product = node("new", "MatMul", {"x", "w"});
  const std::string axis_1 = field(5, field(1, "axis") + "\x18\x01\xa0\x01\x02");
  const std::string branches = branch("then_branch", product + node("all", "Concat", {"past", "new"}, axis_1), "all") +
                               branch("else_branch", product, "new");
  const std::string bytes = OnnxBytes()
                                .input("cached", {1}, 9)
                                .input("x", {2, 1, 64})
                                .input("past", {2, "n", 64})
                                .weights("w", {64, 64}, Floats(4096, 0.5))
                                .output("present")
                                .model() +
                            field(7, node("present", "If", {"cached"}, branches));
  return Model(std::as_bytes(std::span(bytes)), {.device = "cpu"});
}

Buffer decode(const Model& model, const Buffer& past, float value) {
  const Buffer cached(std::vector{past.size() > 0}, {1});
  return model.run({{"cached", cached}, {"x", Buffer(Floats(128, value), {2, 1, 64})}, {"past", past}}).at("present");
}

TEST(Segments, ACacheGrowsInPlaceInsideABranch) {
  const Model model = merged_decoder();
  Buffer cache({2, 0, 64}, f32);
  int moves = 0;
  for (int step = 1; step <= 100; ++step) {
    const Buffer longer = decode(model, cache, static_cast<float>(step));
    moves += address(longer) != address(cache) ? 1 : 0;
    cache = longer;
  }
  EXPECT_LE(moves, 6);
  const Floats values = cache.to_vector<float>();
  ASSERT_EQ(values.size(), 2 * 100 * 64);
  for (size_t index = 0; index < values.size(); ++index) ASSERT_EQ(values[index], 32 * (index / 64 % 100 + 1));
}

TEST(ConstantPool, SharesOnlyWhatIsEqualThroughout) {
  graph::ConstantPool pool;
  Floats values(5000, 1);
  const Buffer first = pool.shared(Buffer(values, {50, 100}));
  EXPECT_EQ(address(pool.shared(Buffer(values, {50, 100}))), address(first));
  EXPECT_NE(address(pool.shared(Buffer(values, {100, 50}))), address(first));
  values.back() = 2;
  EXPECT_NE(address(pool.shared(Buffer(values, {50, 100}))), address(first));
}

TEST(ConstantPool, KeepsNothingAlive) {
  graph::ConstantPool pool;
  const std::weak_ptr<void> memory = runtime::state_of(pool.shared(Buffer({100}, f32))).owner;
  EXPECT_TRUE(memory.expired());
}

}  // namespace
}  // namespace tegula
