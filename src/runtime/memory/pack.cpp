#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "runtime/backend.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/profile.hpp"
#include "runtime/queue/schedule.hpp"
#include "runtime/threads/team.hpp"
#include "tegula/device.hpp"

namespace tegula {
namespace {

class ValueRange {
 public:
  explicit ValueRange(DType type) : type_(type) {}

  void include(const std::byte* elements, int64_t count) {
    if (type_ == f32) return include_floats(reinterpret_cast<const float*>(elements), count);
    if (type_ == i8) return include_numbers(reinterpret_cast<const std::int8_t*>(elements), count);
    if (type_ == u8) return include_numbers(reinterpret_cast<const std::uint8_t*>(elements), count);
    if (is_half(type_)) return include_halves(reinterpret_cast<const std::int16_t*>(elements), count);
    const int64_t bytes = bytes_of(type_);
    for (int64_t index = 0; index < count; ++index) {
      const Word word = read_word(elements + index * bytes, type_);
      if (is_float(type_)) include(to_double(word));
      else include(type_ == u64 ? static_cast<double>(static_cast<uint64_t>(word)) : static_cast<double>(word));
    }
  }

  void include(const ValueRange& other) {
    has_nan_ |= other.has_nan_;
    least_ = std::min(least_, other.least_);
    greatest_ = std::max(greatest_, other.greatest_);
  }

  std::optional<std::pair<double, double>> result() const {
    return has_nan_ || least_ > greatest_ ? std::nullopt : std::optional(std::pair(least_, greatest_));
  }

 private:
  void include(double value) {
    has_nan_ |= std::isnan(value);
    least_ = std::min(least_, value);
    greatest_ = std::max(greatest_, value);
  }

  template <class T>
  static std::array<T, 2> extremes(const T* values, int64_t count, const auto& key) {
    T least = key(values[0]), greatest = least;
#pragma omp simd reduction(min : least) reduction(max : greatest)
    for (int64_t index = 0; index < count; ++index) {
      const T value = key(values[index]);
      least = value < least ? value : least;
      greatest = value > greatest ? value : greatest;
    }
    return {least, greatest};
  }

  void include_numbers(const auto* values, int64_t count) {
    for (const double value : extremes(values, count, std::identity())) include(value);
  }

  // With a negative one's other bits inverted, floats are ordered as integers, and NaNs lie at both ends.
  void include_halves(const std::int16_t* values, int64_t count) {
    const auto ordered = [](std::int16_t bits) { return static_cast<std::int16_t>(bits ^ (bits >> 15 & 0x7fff)); };
    for (const std::int16_t key : extremes(values, count, ordered)) {
      const std::int16_t bits = ordered(key);
      include(to_double(read_word(reinterpret_cast<const std::byte*>(&bits), type_)));
    }
  }

  void include_floats(const float* values, int64_t count) {
    float least = values[0];
    float greatest = values[0];
    int nans = 0;
#pragma omp simd reduction(min : least) reduction(max : greatest) reduction(| : nans)
    for (int64_t index = 0; index < count; ++index) {
      least = values[index] < least ? values[index] : least;
      greatest = values[index] > greatest ? values[index] : greatest;
      nans |= std::isnan(values[index]) ? 1 : 0;
    }
    has_nan_ |= nans != 0;
    include(least);
    include(greatest);
  }

  DType type_;
  double least_ = std::numeric_limits<double>::infinity();
  double greatest_ = -std::numeric_limits<double>::infinity();
  bool has_nan_ = false;
};

ValueRange range_of(const std::byte* elements, int64_t count, DType type, int threads) {
  constexpr int64_t part = 1 << 15;
  std::vector<ValueRange> parts(ceil_div(count, part), ValueRange(type));
  runtime::in_parallel(std::ssize(parts), threads, [&](int64_t index) {
    parts[index].include(elements + index * part * bytes_of(type), std::min(part, count - index * part));
  });
  ValueRange whole(type);
  for (const ValueRange& each : parts) whole.include(each);
  return whole;
}

// Gives every element that pads the buffer these bytes.
void fill_padding(const runtime::BufferState& packed, const std::byte* element) {
  if (packed.panel == 0) return;
  const int64_t group = rows_in_word(packed.dtype), rows = packed.shape.end()[-2], columns = packed.shape.back();
  const int64_t height = round_up(rows, group), panels = ceil_div(columns, packed.panel);
  const size_t bytes = size_of(packed.dtype);
  for (int64_t panel = 0; panel < element_count(packed.shape) / (rows * columns) * panels; ++panel) {
    const int64_t width = std::min(packed.panel, columns - panel % panels * packed.panel);
    for (int64_t row = width < packed.panel ? 0 : rows; row < height; ++row)
      for (int64_t column = row < rows ? width : 0; column < packed.panel; ++column) {
        const int64_t place = (panel * height + row - row % group) * packed.panel + column * group + row % group;
        std::memcpy(packed.data + place * bytes, element, bytes);
      }
  }
}

// While the range is measured, the padding repeats the first element.
void finish(runtime::BufferState& packed, int threads) {
  if (element_count(packed.shape) == 0) return;
  fill_padding(packed, packed.data);
  packed.value_range = range_of(packed.data, element_count(padded_shape(packed)), packed.dtype, threads).result();
  fill_padding(packed, std::array<std::byte, sizeof(Word)>().data());
}

}  // namespace

Buffer pack(const Buffer& weights, const Device& device) {
  const runtime::profile::Call call("pack");
  const runtime::BufferState& source = runtime::state_of(weights);
  if (source.shape.size() < 2)
    fail(ErrorKind::argument, "pack needs a buffer shaped [..., K, N], got {}", shape_text(source.shape));
  runtime::wait_to_read(weights);
  const int64_t panel = detail::Internals::backend(device)->panel_width(source.dtype);
  Shape padded =
      runtime::padded_shape({.owner = {}, .dtype = source.dtype, .shape = source.shape, .strides = {}, .panel = panel});
  runtime::BufferState packed = runtime::state_of(runtime::allocate(std::move(padded), source.dtype));
  packed.shape = source.shape;
  packed.panel = panel;
  packed.writable = false;
  runtime::copy_elements(packed, source, device.threads());
  finish(packed, device.threads());
  return runtime::make_buffer(std::move(packed));
}

}  // namespace tegula
