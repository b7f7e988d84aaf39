#include "runtime/memory/buffer.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/shape.hpp"
#include "runtime/memory/host_memory.hpp"
#include "runtime/profile.hpp"
#include "runtime/queue/residence.hpp"
#include "runtime/queue/schedule.hpp"

namespace tegula {
namespace {

// More than any machine addresses, and small enough that no offset in bytes overflows.
constexpr int64_t max_span = int64_t{1} << 56;

void check_shape(const Shape& shape) {
  if (shape.size() > max_rank)
    fail(ErrorKind::argument, "a buffer has at most {} axes, got the shape {}", max_rank, shape_text(shape));
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(ErrorKind::argument, "a buffer's extents cannot be negative, got {}", shape_text(shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) || count > max_span)
      fail(ErrorKind::argument, "the shape {} has too many elements", shape_text(shape));
  }
}

// A stride that no index multiplies may be anything, and is replaced so that nothing else need care.
void tidy_strides(const Shape& shape, Shape& strides) {
  if (strides.size() != shape.size())
    fail(ErrorKind::argument, "a buffer needs one stride for each axis, got {} for the shape {}", shape_text(strides),
         shape_text(shape));
  const Shape row_major = row_major_strides(shape);
  const bool empty = element_count(shape) == 0;
  double span = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (empty || shape[axis] == 1) strides[axis] = row_major[axis];
    else span += static_cast<double>(shape[axis] - 1) * std::abs(static_cast<double>(strides[axis]));
  }
  if (span > max_span)
    fail(ErrorKind::argument, "the strides {} reach too far for the shape {}", shape_text(strides), shape_text(shape));
}

// Safe if each stride steps over all that the smaller ones reach.
bool may_overlap_itself(const runtime::BufferState& buffer) {
  const auto size = [&](size_t axis) { return std::pair(std::abs(buffer.strides[axis]), axis); };
  for (size_t axis = 0; axis < buffer.shape.size(); ++axis) {
    int64_t reach = 0;
    for (size_t other = 0; other < buffer.shape.size(); ++other)
      if (size(other) < size(axis)) reach += (buffer.shape[other] - 1) * size(other).first;
    if (buffer.shape[axis] > 1 && size(axis).first <= reach) return true;
  }
  return false;
}

// Zeros that start in the device's own memory, if it has any.
Buffer zeros_on(const Device& device, Shape shape, DType type, std::shared_ptr<const runtime::Backend> chip,
                Location where) {
  const std::shared_ptr<runtime::Backend>& backend = detail::Internals::backend(device);
  if (backend->memory() == nullptr) return {std::move(shape), type};
  runtime::BufferState state = runtime::state_of(runtime::allocate(std::move(shape), type));
  state.chip = std::move(chip);
  Buffer buffer = runtime::make_buffer(std::move(state));
  runtime::start_on_device(buffer, backend, where);
  return buffer;
}

// Null if the device has no room and the wish allows that.
std::shared_ptr<const runtime::Backend> take_chip_memory(const std::shared_ptr<runtime::Backend>& backend,
                                                         const Shape& shape, DType type, Chip wish, Location where) {
  check_shape(shape);
  const int64_t capacity = backend->target().capacity(Space::chip);
  const int64_t bytes = round_up(element_count(shape) * bytes_of(type), backend->target().alignment);
  int64_t taken = backend->chip_bytes();
  while (capacity > 0 && bytes <= capacity - taken)
    if (backend->chip_bytes().compare_exchange_weak(taken, taken + bytes))
      return {backend.get(), [backend, bytes](const runtime::Backend* /*same*/) { backend->chip_bytes() -= bytes; }};
  if (wish == Chip::preferred) return nullptr;
  fail(ErrorKind::device, where, "a buffer {}{} requires {} bytes of chip memory, but {} has {}", type,
       shape_text(shape), bytes, backend->name(),
       capacity == 0 ? "none" : fmt::format("{} free of {}", capacity - taken, capacity));
}

}  // namespace

namespace runtime {

Buffer make_buffer(BufferState state) {
  if (state.whole.size() == 0) state.whole = addresses_of(state);
  if (state.owner && !state.residence) state.residence = std::make_shared<Residence>();
  return detail::Internals::make<Buffer>(std::make_shared<const BufferState>(std::move(state)));
}

Buffer allocate(Shape shape, DType type) {
  check_shape(shape);
  const size_t bytes = static_cast<size_t>(element_count(shape)) * size_of(type);
  const std::shared_ptr<void> memory = allocate_host(bytes);
  if (!memory) fail(ErrorKind::device, "out of memory: {}{} needs {} bytes", type, shape_text(shape), bytes);
  Shape strides = row_major_strides(shape);
  return make_buffer({memory, static_cast<std::byte*>(memory.get()), type, std::move(shape), std::move(strides)});
}

BufferState moved_to(BufferState buffer, std::byte* address) {
  return {nullptr, address, buffer.dtype, std::move(buffer.shape), std::move(buffer.strides), buffer.panel};
}

ByteRange addresses_of(const BufferState& buffer) {
  if (std::ranges::count(buffer.shape, 0) > 0) return {};
  int64_t least = 0;
  int64_t past = 1;
  if (buffer.panel != 0) {
    past = element_count(padded_shape(buffer));
  } else {
    for (size_t axis = 0; axis < buffer.shape.size(); ++axis)
      (buffer.strides[axis] < 0 ? least : past) += (buffer.shape[axis] - 1) * buffer.strides[axis];
  }
  const auto first = std::bit_cast<std::uintptr_t>(buffer.data);
  const int64_t bytes = bytes_of(buffer.dtype);
  return {first + static_cast<std::uintptr_t>(least * bytes), first + static_cast<std::uintptr_t>(past * bytes)};
}

std::vector<ByteRange> runs_of(const BufferState& buffer) {
  const ByteRange all = addresses_of(buffer);
  if (all.size() == 0) return {};
  if (buffer.panel != 0) return {all};
  std::vector<std::pair<int64_t, int64_t>> axes;  // the step in bytes, and the extent
  for (size_t axis = 0; axis < buffer.shape.size(); ++axis)
    axes.emplace_back(std::abs(buffer.strides[axis]) * bytes_of(buffer.dtype), buffer.shape[axis]);
  std::ranges::sort(axes);
  std::vector<ByteRange> runs = {{all.begin, all.begin + size_of(buffer.dtype)}};
  for (const auto& [step, extent] : axes) {
    if (runs.size() == 1 && step <= runs[0].size()) {
      runs[0].end += (extent - 1) * step;
      continue;
    }
    const size_t inner = runs.size();
    for (int64_t index = 1; index < extent; ++index)
      for (size_t run = 0; run < inner; ++run)
        runs.push_back({runs[run].begin + index * step, runs[run].end + index * step});
    runs = merged(std::move(runs));
  }
  return runs;
}

std::vector<ByteRange> merged(std::vector<ByteRange> ranges) {
  std::ranges::sort(ranges, {}, &ByteRange::begin);
  std::vector<ByteRange> joined;
  for (const ByteRange range : ranges) {
    if (joined.empty() || range.begin >= joined.back().end) joined.push_back(range);
    else joined.back().end = std::max(joined.back().end, range.end);
  }
  return joined;
}

bool is_dense(const BufferState& buffer) {
  if (buffer.panel != 0) return false;
  int64_t stride = 1;
  for (size_t axis = buffer.shape.size(); axis-- > 0; stride *= buffer.shape[axis])
    if (buffer.shape[axis] != 1 && buffer.strides[axis] != stride) return std::ranges::count(buffer.shape, 0) > 0;
  return true;
}

std::string why_not_writable(const BufferState& buffer) {
  if (!buffer.writable) return "is written, but the buffer is read-only: it is packed, or wraps const memory";
  if (is_dense(buffer) || !may_overlap_itself(buffer)) return "";
  return fmt::format("is written, so its elements must not overlap, got the shape {} with strides {}",
                     shape_text(buffer.shape), shape_text(buffer.strides));
}

Shape padded_shape(const BufferState& buffer) {
  Shape padded = buffer.shape;
  if (buffer.panel == 0) return padded;
  padded.back() = round_up(padded.back(), buffer.panel);
  padded.end()[-2] = round_up(padded.end()[-2], rows_in_word(buffer.dtype));
  return padded;
}

Shape strides_of(const BufferState& buffer) {
  if (buffer.panel == 0) return buffer.strides;
  Shape strides = row_major_strides(padded_shape(buffer));
  std::fill(strides.end() - 2, strides.end(), 0);
  return strides;
}

}  // namespace runtime

Buffer::Buffer(Shape shape, DType type) : Buffer(runtime::allocate(std::move(shape), type)) {
  std::memset(state_->data, 0, static_cast<size_t>(size()) * size_of(type));
}

Buffer::Buffer(Shape shape, DType type, const Device& device)
    : Buffer(zeros_on(device, std::move(shape), type, nullptr, {})) {}

Buffer::Buffer(Shape shape, DType type, const Device& device, Chip wish, std::source_location where) {
  auto chip = take_chip_memory(detail::Internals::backend(device), shape, type, wish, where);
  *this = zeros_on(device, std::move(shape), type, std::move(chip), where);
}

std::shared_ptr<void> detail::pinned_memory(int64_t count, DType type, const Device& device) {
  check_shape({count});
  runtime::DeviceMemory* const memory = Internals::backend(device)->memory();
  if (memory != nullptr) return memory->allocate_pinned(count * bytes_of(type));
  return runtime::state_of(Buffer({count}, type)).owner;
}

Buffer Buffer::adopt(std::shared_ptr<void> owner, const void* data, DType type, Shape shape, Shape strides,
                     bool writable) {
  check_shape(shape);
  if (strides.empty()) strides = row_major_strides(shape);
  tidy_strides(shape, strides);
  if (data == nullptr && element_count(shape) > 0)
    fail(ErrorKind::argument, "a buffer of shape {} cannot wrap a null pointer", shape_text(shape));
  if (std::bit_cast<std::uintptr_t>(data) % size_of(type) != 0)
    fail(ErrorKind::argument, "{} elements must be aligned to {} bytes, got the address {}", type, size_of(type), data);
  auto* first = static_cast<std::byte*>(const_cast<void*>(data));  // `writable` keeps what the const said
  return runtime::make_buffer({std::move(owner), first, type, std::move(shape), std::move(strides), 0, writable});
}

void Buffer::check_count(size_t count, const Shape& shape) {
  check_shape(shape);
  if (std::cmp_not_equal(count, element_count(shape)))
    fail(ErrorKind::argument, "a buffer of shape {} needs {} elements, got {}", shape_text(shape), element_count(shape),
         count);
}

void Buffer::check_type(DType type) const {
  if (type != dtype()) fail(ErrorKind::argument, "the buffer holds {}, but was read as {}", dtype(), type);
}

void* Buffer::first_element() const { return state_->data; }
DType Buffer::dtype() const { return state_->dtype; }
const Shape& Buffer::shape() const { return state_->shape; }
int64_t Buffer::size() const { return element_count(shape()); }
Space Buffer::space() const { return state_->chip ? Space::chip : Space::global; }
std::optional<std::pair<double, double>> Buffer::value_range() const { return state_->value_range; }

Buffer Buffer::slice(const Shape& at, const Shape& shape, std::source_location where) const {
  const runtime::BufferState& whole = *state_;
  if (whole.panel != 0)
    fail(ErrorKind::argument, where, "a packed buffer cannot be sliced: slice it first, then pack it");
  bool inside = at.size() == whole.shape.size() && shape.size() == at.size();
  for (size_t axis = 0; inside && axis < at.size(); ++axis)
    inside = at[axis] >= 0 && shape[axis] >= 0 && shape[axis] <= whole.shape[axis] - at[axis];
  if (!inside)
    fail(ErrorKind::argument, where, "a slice must lie inside its buffer of shape {}, got {} at {}",
         shape_text(whole.shape), shape_text(shape), shape_text(at));
  int64_t offset = 0;
  if (element_count(shape) > 0)
    for (size_t axis = 0; axis < at.size(); ++axis) offset += at[axis] * whole.strides[axis];
  runtime::BufferState part = whole;
  part.data += offset * bytes_of(whole.dtype);
  part.shape = shape;
  part.value_range.reset();
  tidy_strides(part.shape, part.strides);
  return runtime::make_buffer(std::move(part));
}

void Buffer::copy_to(void* destination) const {
  const runtime::profile::Call call("Buffer::copy_to");
  runtime::wait_to_read(*this);
  if (destination == nullptr && size() > 0) fail(ErrorKind::argument, "copy_to needs a destination, got null");
  runtime::copy_elements({nullptr, static_cast<std::byte*>(destination), dtype(), shape(), row_major_strides(shape())},
                         *state_);
}

}  // namespace tegula
