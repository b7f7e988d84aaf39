#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/backend.hpp"
#include "runtime/buffer.hpp"
#include "runtime/schedule.hpp"
#include "tegula/device.hpp"

namespace tegula {
namespace {

class ValueRange {
 public:
  explicit ValueRange(DType type) : type_(type) {}

  void include(const std::byte* elements, int64_t count) {
    if (type_ == f32) return include_floats(reinterpret_cast<const float*>(elements), count);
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

  void include_floats(const float* values, int64_t count) {
    if (count == 0) return;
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
#pragma omp parallel for num_threads(threads) if (parts.size() > 1)
  for (int64_t first = 0; first < count; first += part)
    parts[first / part].include(elements + first * bytes_of(type), std::min(part, count - first));
  ValueRange whole(type);
  for (const ValueRange& each : parts) whole.include(each);
  return whole;
}

// Zeroes the columns that pad each matrix's last panel, and measures the others.
void finish(runtime::BufferState& packed, int threads) {
  const int64_t count = element_count(packed.shape);
  if (count == 0) return;
  const int64_t rows = packed.shape[packed.shape.size() - 2];
  const int64_t columns = packed.shape.back();
  const int64_t ragged = packed.panel != 0 ? columns % packed.panel : 0;
  const int64_t bytes = bytes_of(packed.dtype);
  ValueRange range(packed.dtype);
  std::byte* next = packed.data;
  for (int64_t matrix = 0; matrix < count / (rows * columns); ++matrix) {
    range.include(range_of(next, rows * (columns - ragged), packed.dtype, threads));
    next += rows * (columns - ragged) * bytes;
    for (int64_t row = 0; ragged != 0 && row < rows; ++row, next += packed.panel * bytes) {
      range.include(next, ragged);
      std::fill(next + ragged * bytes, next + packed.panel * bytes, std::byte{0});
    }
  }
  packed.value_range = range.result();
}

}  // namespace

Buffer pack(const Buffer& weights, const Device& device) {
  const runtime::BufferState& source = runtime::state_of(weights);
  if (source.shape.size() < 2)
    fail(ErrorKind::argument, "pack needs a buffer shaped [..., K, N], got {}", shape_text(source.shape));
  runtime::wait_to_read(weights);
  const int64_t panel = detail::Internals::backend(device)->panel_width(source.dtype);
  Shape padded = source.shape;
  if (panel != 0) padded.back() = round_up(padded.back(), panel);
  runtime::BufferState packed = runtime::state_of(runtime::allocate(std::move(padded), source.dtype));
  packed.shape = source.shape;
  packed.panel = panel;
  packed.writable = false;
  runtime::copy_elements(packed, source, device.threads());
  finish(packed, device.threads());
  return runtime::make_buffer(std::move(packed));
}

}  // namespace tegula
