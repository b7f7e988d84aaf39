#pragma once

// Runs a suite of tests on every device, and on the cpu at every shape of code:
//
//   TEGULA_DEVICE_SUITE(Loops);
//   TEST_P(Loops, CountDown) { ... }

#include <gmock/gmock.h>

#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "tegula/tegula.hpp"
#include "tegula/tools.hpp"

namespace tg = tegula;

namespace tegula::testing {

using Numbers = std::vector<double>;

// Calls `use` with a zero of the C++ type.
template <class Use>
auto with_element(DType type, const Use& use) {
  switch (type) {
    case boolean: return use(bool{});
    case i8: return use(std::int8_t{});
    case i16: return use(std::int16_t{});
    case i32: return use(std::int32_t{});
    case i64: return use(std::int64_t{});
    case u8: return use(std::uint8_t{});
    case u16: return use(std::uint16_t{});
    case u32: return use(std::uint32_t{});
    case u64: return use(std::uint64_t{});
    case f16: return use(float16{});
    case bf16: return use(bfloat16{});
    case f32: return use(float{});
    default: return use(double{});
  }
}

// The type through which T converts to and from double.
template <class T>
using Arithmetic = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

// With no shape, it has one axis.
inline Buffer buffer_of(DType type, const Numbers& numbers, const Shape& shape = {}) {
  return with_element(type, [&]<class T>(T) {
    std::vector<T> values(numbers.size());
    for (std::size_t at = 0; at < values.size(); ++at) values[at] = T(static_cast<Arithmetic<T>>(numbers[at]));
    return Buffer(values, shape.empty() ? Shape{std::ssize(values)} : shape);
  });
}

inline Numbers numbers_of(const Buffer& buffer) {
  return with_element(buffer.dtype(), [&]<class T>(T) {
    Numbers numbers;
    for (const T value : buffer.to_vector<T>())
      numbers.push_back(static_cast<double>(static_cast<Arithmetic<T>>(value)));
    return numbers;
  });
}

// 1, 2, 3... in row-major order.
inline Buffer counting(const Shape& shape, DType type = f32) {
  Numbers numbers(std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies{}));
  std::iota(numbers.begin(), numbers.end(), 1);
  return buffer_of(type, numbers, shape);
}

// Matches these numbers, NaNs included.
inline ::testing::Matcher<const Numbers&> are(const Numbers& expected) {
  return ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), expected);
}

inline Tile load_all(const View& view) {
  Shape shape(view.rank());
  for (int axis = 0; axis < view.rank(); ++axis) shape[axis] = view.pin(axis);
  return load(view, Shape(shape.size(), 0), shape);
}

struct DeviceChoice {
  std::string label;
  std::string name;
  DeviceOptions options = {};

  friend std::ostream& operator<<(std::ostream& stream, const DeviceChoice& choice) { return stream << choice.label; }
};

inline std::vector<DeviceChoice> simulated_choices() {
  return {{"mlu270", "sim:mlu270"}, {"rcar_v3h", "sim:rcar-v3h"}, {"cube", "sim:cube"}};
}

inline std::vector<DeviceChoice> gpu_choices() { return {{"opencl", "opencl"}, {"cuda", "cuda"}}; }

inline std::vector<DeviceChoice> device_choices() {
  std::vector<DeviceChoice> choices = {
      {"interp", "interp"},
      {"cpu", "cpu"},
      {"cpu_128_bits", "cpu", {.threads = 3, .vector_bits = 128, .vector_registers = 32}},
      {"cpu_256_bits", "cpu", {.threads = 1, .vector_bits = 256, .vector_registers = 16}},
      {"cpu_512_bits", "cpu", {.threads = 2, .vector_bits = 512, .vector_registers = 8}}};
  for (const DeviceChoice& choice : simulated_choices()) choices.push_back(choice);
  for (const DeviceChoice& choice : gpu_choices()) choices.push_back(choice);
  return choices;
}

// Empty if the device is there.
inline std::string why_missing(const std::string& name) {
  const DeviceInfo info = detail::describe_device(name);
  return info.available ? "" : info.description;
}

inline auto one_of_each_kind() { return ::testing::Values("interp", "cpu", "sim:cube", "opencl", "cuda"); }

class NamedDeviceTest : public ::testing::TestWithParam<std::string> {
 public:
  static std::string label(const ::testing::TestParamInfo<std::string>& name) {
    return name.param.substr(0, name.param.find(':'));
  }

 protected:
  void SetUp() override {
    if (!missing_.empty()) GTEST_SKIP() << missing_;
  }

  const std::string missing_ = why_missing(GetParam());
};

class DeviceTest : public ::testing::TestWithParam<DeviceChoice> {
 protected:
  void SetUp() override {
    if (!missing_.empty()) GTEST_SKIP() << missing_;
  }

  // Makes a kernel of the lambda, submits it and waits.
  template <class Body, class... Arguments>
  void run(const Body& body, const Arguments&... arguments) {
    queue.submit(Kernel("test", body), arguments...).wait();
  }

  // The elements of the tile that `body` makes from the buffers, which it takes either as views or as whole tiles.
  template <class Body, std::same_as<Buffer>... Buffers>
  Numbers compute(const Body& body, const Buffers&... buffers) {
    return elements_of(
        [&](const Args& views) {
          return [&]<std::size_t... Index>(std::index_sequence<Index...>) -> Tile {
            if constexpr (std::invocable<Body, decltype(views[Index])...>) return body(views[Index]...);
            else return body(load_all(views[Index])...);
          }(std::index_sequence_for<Buffers...>{});
        },
        {buffers...});
  }

  bool is_simulated() const { return queue.device().target().kind == DeviceKind::sim; }

 private:
  std::string missing_ = why_missing(GetParam().name);

 protected:
  Queue queue{Device(missing_.empty() ? GetParam().name : "interp", GetParam().options)};

 private:
  Numbers elements_of(const std::function<Tile(const Args&)>& make, const std::vector<Buffer>& buffers) {
    const Buffer result({4096}, f64);
    std::int64_t count = 1;
    run(
        [&](Args views, InOut elements) {
          const Tile tile = make(views);
          for (const std::int64_t extent : tile.shape()) count *= extent;
          store(elements, {0}, reshape(cast(tile, f64), {count}));
        },
        buffers, result);
    return result.slice({0}, {count}).to_vector<double>();
  }
};

}  // namespace tegula::testing

#define TEGULA_RUN_ON(Suite, choices)                                                    \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(::tegula::testing::choices()), \
                           ::testing::PrintToStringParamName())

#define TEGULA_DEVICE_SUITE(Suite)                       \
  class Suite : public ::tegula::testing::DeviceTest {}; \
  TEGULA_RUN_ON(Suite, device_choices)
