#include "runtime/memory/buffer.hpp"

#include <cmath>
#include <list>

#include "base/shape.hpp"
#include "support/failures.hpp"
#include "tegula/device.hpp"

namespace tegula {
namespace {

using runtime::state_of;
using ::testing::ElementsAre;
using testing::fails_with;

template <class T>
std::vector<T> counting(size_t count) {
  std::vector<T> values(count);
  for (size_t index = 0; index < count; ++index) values[index] = static_cast<T>(index % 101 + 1);
  return values;
}

TEST(Buffer, StartsAsAlignedZeros) {
  for (const int64_t count : {1, 1000, 1 << 20}) {
    const Buffer buffer({count}, f32);
    EXPECT_EQ(std::bit_cast<std::uintptr_t>(state_of(buffer).data) % 64, 0);
    EXPECT_EQ(buffer.to_vector<float>(), std::vector<float>(static_cast<size_t>(count)));
  }
  EXPECT_THAT(Buffer({}, i32).to_vector<int>(), ElementsAre(0));
  EXPECT_THAT(Buffer({3, 0}, i32).to_vector<int>(), ElementsAre());
}

TEST(Buffer, TakesOneIntegerForAScalarAndNotForAShape) {
  EXPECT_THAT(Buffer(std::vector<int64_t>{5}, {}).to_vector<int64_t>(), ElementsAre(5));
}

TEST(Buffer, CopiesAContainerOrTakesOverAnRvalue) {
  std::vector<int> values = {1, 2, 3};
  const Buffer copy(values, {3});
  values[0] = 9;
  EXPECT_THAT(copy.to_vector<int>(), ElementsAre(1, 2, 3));
  const void* const address = values.data();
  EXPECT_EQ(state_of(Buffer(std::move(values), {3})).data, address);
  EXPECT_THAT(Buffer(std::list<double>{1.5, 2}, {2, 1}).to_vector<double>(), ElementsAre(1.5, 2));
  EXPECT_THAT(Buffer(std::vector<bool>{true, false}, {2}).to_vector<bool>(), ElementsAre(true, false));
}

TEST(Buffer, WrapsStridesOfAnySign) {
  int values[] = {1, 2, 3, 4, 5, 6};
  EXPECT_THAT(Buffer::wrap(values, {3, 2}, {1, 3}).to_vector<int>(), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(Buffer::wrap(values + 5, {2, 2}, {-3, -2}).to_vector<int>(), ElementsAre(6, 4, 3, 1));
  EXPECT_THAT(Buffer::wrap(values, {2, 2}, {1, 0}).to_vector<int>(), ElementsAre(1, 1, 2, 2));
  EXPECT_THAT(Buffer::wrap(values, {1, 2}, {INT64_MIN, 1}).to_vector<int>(), ElementsAre(1, 2));
  const ByteRange range = addresses_of(state_of(Buffer::wrap(values + 4, {2, 2}, {-3, 1})));
  EXPECT_EQ(range.begin, std::bit_cast<std::uintptr_t>(values + 1));
  EXPECT_EQ(range.end, std::bit_cast<std::uintptr_t>(values + 6));
}

TEST(Buffer, ItsRunsAreItsBytesAndNoOthers) {
  static std::uint8_t memory[64];
  const auto runs = [](int first, const Shape& shape, const Shape& strides) {
    Shape ends;
    for (const ByteRange run : runs_of(state_of(Buffer::wrap(memory + first, shape, strides))))
      for (const std::uintptr_t end : {run.begin, run.end}) ends.push_back(std::bit_cast<std::uint8_t*>(end) - memory);
    return ends;
  };
  EXPECT_THAT(runs(0, {2, 3}, {1, 2}), ElementsAre(0, 6));
  EXPECT_THAT(runs(9, {2, 3}, {-8, 1}), ElementsAre(1, 4, 9, 12));
  EXPECT_THAT(runs(0, {5, 2}, {0, 3}), ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(runs(0, {4, 3}, {2, 1}), ElementsAre(0, 9));
  EXPECT_THAT(runs(0, {2, 3}, {4, 2}), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
  EXPECT_THAT(runs(0, {2, 0}, {4, 2}), ElementsAre());
}

TEST(Buffer, ASliceSharesAndKeepsItsMemory) {
  const Buffer part = Buffer(counting<int>(12), {3, 4}).slice({1, 1}, {2, 3});
  EXPECT_THAT(part.to_vector<int>(), ElementsAre(6, 7, 8, 10, 11, 12));
  EXPECT_THAT(part.slice({0, 2}, {2, 1}).to_vector<int>(), ElementsAre(8, 12));
  EXPECT_EQ(part.slice({2, 3}, {0, 0}).size(), 0);
  for (const auto& bad : {std::pair<Shape, Shape>({0, 1}, {2, 3}),
                          {{-1, 0}, {1, 1}},
                          {{0}, {1}},
                          {{0, 0}, {1}},
                          {{1, 1}, {1, -1}},
                          {{1, 1}, {1, INT64_MAX}},
                          {{INT64_MAX, 0}, {1, 1}}})
    EXPECT_THAT([&] { part.slice(bad.first, bad.second); },
                fails_with(ErrorKind::argument, "inside its buffer of shape [2, 3]"));
}

TEST(Buffer, RefusesWhatCannotBe) {
  const auto refused = [](const char* text) { return fails_with(ErrorKind::argument, text); };
  alignas(4) std::byte bytes[8];
  float* const null = nullptr;
  EXPECT_THAT([] { Buffer({2, -1}, f32); }, refused("cannot be negative, got [2, -1]"));
  EXPECT_THAT([] { Buffer({1LL << 32, 1LL << 32}, f32); }, refused("too many elements"));
  EXPECT_THAT([] { Buffer({1LL << 61}, f64); }, refused("too many elements"));
  EXPECT_THAT([] { Buffer(Shape(9, 1), f32); }, refused("at most 8 axes"));
  EXPECT_THAT([] { Buffer(counting<int>(5), {2, 3}); }, refused("shape [2, 3] needs 6 elements, got 5"));
  EXPECT_THAT([] { Buffer({2}, f32).to_vector<int>(); }, refused("holds f32, but was read as i32"));
  EXPECT_THAT([&] { Buffer::wrap(null, {2}); }, refused("null pointer"));
  EXPECT_THAT([&] { Buffer::wrap(bytes + 1, f32, {1}); }, refused("aligned to 4 bytes"));
  EXPECT_THAT([&] { Buffer::wrap(bytes, f32, {2, 1}, {1}); }, refused("one stride for each axis"));
  EXPECT_THAT([&] { Buffer::wrap(bytes, f32, {3}, {INT64_MIN}); }, refused("reach too far"));
}

// Compares the stored form with the definition of ir::Layout::panels, for a source in each order of its axes.
template <class T>
void expect_packed(const Shape& shape) {
  const std::vector<T> memory = counting<T>(2 * static_cast<size_t>(element_count(shape)));
  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  for (const Shape& strides :
       {row_major_strides(shape), Shape{rows * columns, 1, rows}, Shape{1, 2 * shape[0] * columns, 2 * shape[0]}}) {
    const Buffer source = Buffer::wrap(memory.data(), shape, strides);
    const Buffer packed = pack(source, Device("interp"));
    ASSERT_EQ(state_of(packed).panel, 8);
    std::vector<T> expected;
    const int64_t group = sizeof(T) == 1 ? 4 : 1;
    const Shape stored = {shape[0], ceil_div(columns, 8), ceil_div(rows, group), 8, group};
    Shape at(5);
    do {
      const int64_t row = at[2] * group + at[4], column = at[1] * 8 + at[3];
      const auto offset = static_cast<size_t>(at[0] * strides[0] + row * strides[1] + column * strides[2]);
      expected.push_back(row < rows && column < columns ? memory[offset] : T(0));
    } while (tegula::next_index(at, stored));
    EXPECT_EQ(Buffer::wrap(state_of(packed).data, packed.dtype(), stored).to_vector<T>(), expected);
    EXPECT_EQ(packed.shape(), shape);
    const std::vector<T> values = source.to_vector<T>();
    EXPECT_EQ(packed.to_vector<T>(), values);
    EXPECT_EQ(pack(packed, Device("interp")).to_vector<T>(), values);
    const auto [least, greatest] = std::ranges::minmax(values);
    EXPECT_EQ(packed.value_range(), (std::pair<double, double>(least, greatest)));
  }
}

TEST(Pack, StoresPanelsPaddedWithZeros) {
  for (const Shape& shape : {Shape{1, 1, 1}, Shape{2, 3, 16}, Shape{2, 1, 9}, Shape{1, 7, 1}, Shape{2, 131, 43}}) {
    expect_packed<std::int8_t>(shape);
    expect_packed<std::uint16_t>(shape);
    expect_packed<float>(shape);
    expect_packed<double>(shape);
  }
}

TEST(Pack, KnowsARangeOnlyWhereThereIsOne) {
  const Device device("interp");
  EXPECT_EQ(Buffer({2, 2}, f32).value_range(), std::nullopt);
  EXPECT_EQ(pack(Buffer({0, 2}, f32), device).value_range(), std::nullopt);
  for (size_t at = 0; at < 33; ++at) {
    std::vector<float> values(33, -INFINITY);
    values[at] = 2;
    EXPECT_EQ(pack(Buffer(values, {3, 11}), device).value_range(), (std::pair<double, double>(-INFINITY, 2)));
    values[at] = NAN;
    EXPECT_EQ(pack(Buffer(values, {3, 11}), device).value_range(), std::nullopt);
  }
  const auto range_of = [&](float last) {
    return pack(Buffer(std::vector{bfloat16(-3), bfloat16(-0.5F), bfloat16(last)}, {3, 1}), device).value_range();
  };
  EXPECT_EQ(range_of(-2), std::pair(-3.0, -0.5));
  EXPECT_EQ(range_of(7), std::pair(-3.0, 7.0));
  EXPECT_EQ(range_of(NAN), std::nullopt);
  EXPECT_EQ(range_of(-NAN), std::nullopt);
}

TEST(Pack, NeedsAMatrixAndCannotBeSliced) {
  EXPECT_THAT([] { pack(Buffer({4}, f32), Device("interp")); }, fails_with(ErrorKind::argument, "got [4]"));
  EXPECT_THAT([] { pack(Buffer({4, 4}, f32), Device("interp")).slice({0, 0}, {1, 1}); },
              fails_with(ErrorKind::argument, "cannot be sliced"));
}

}  // namespace
}  // namespace tegula
