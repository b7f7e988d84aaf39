#include "exec/kv_cache.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/shape.hpp"
#include "runtime/memory/mappings.hpp"

namespace tegula::graph {
namespace {

constexpr int64_t least_spare_capacity = 16;
constexpr int64_t growth_of_cache = 4, usual_length_of_cache = 4096;
// A process may be limited in its addresses too.
constexpr int64_t most_spare_bytes = int64_t{64} << 20;
// With shorter rows, the page that each head has begun could be most of the cache.
constexpr int64_t least_row_bytes = 128;

struct Allocation {
  Buffer memory;
  std::mutex mutex = {};
  std::map<int64_t, std::weak_ptr<void>> holders = {};  // by their lengths

  // Whether the elements from `length` on may be written.
  bool is_free_past(int64_t length) {
    std::erase_if(holders, [](const auto& holder) { return holder.second.expired(); });
    return holders.upper_bound(length) == holders.end();
  }
};

// The deleter of a grown buffer's owner, which is how its allocation is found again.
struct Hold {
  std::shared_ptr<Allocation> allocation;

  void operator()(void* /*memory*/) { allocation.reset(); }
};

Buffer start_of(const std::shared_ptr<Allocation>& allocation, const Shape& shape, size_t axis) {
  const runtime::BufferState& memory = runtime::state_of(allocation->memory);
  const std::shared_ptr<void> owner(memory.data, Hold{allocation});
  allocation->holders[shape[axis]] = owner;
  return runtime::make_buffer({owner, memory.data, memory.dtype, shape, memory.strides, 0, false});
}

}  // namespace

Buffer with_spare_capacity(const Shape& shape, DType type, size_t axis) {
  Shape with_capacity = shape;
  with_capacity[axis] = shape[axis] + shape[axis] / 2 + least_spare_capacity;
  return start_of(std::shared_ptr<Allocation>(new Allocation{runtime::allocate(with_capacity, type)}), shape, axis);
}

Buffer grown(const Buffer& past, const Shape& shape, size_t axis) {
  Shape with_capacity = shape;
  const Hold* hold = std::get_deleter<Hold>(runtime::state_of(past).owner);
  if (hold != nullptr) {
    Allocation& allocation = *hold->allocation;
    with_capacity[axis] = allocation.memory.shape()[axis];
    const std::lock_guard lock(allocation.mutex);
    const int64_t length = past.shape()[axis];
    if (with_capacity == allocation.memory.shape() && length < shape[axis] && shape[axis] <= with_capacity[axis] &&
        starts_with(allocation.memory, past) && allocation.is_free_past(length))
      return start_of(hold->allocation, shape, axis);
  }
  // Only what comes back, or starts from nothing, is sure to be a cache. Its spare pages take no memory, so it gets so
  // many that it is seldom copied, since for that moment it needs twice the room.
  const bool is_cache = hold != nullptr || past.shape()[axis] == 0;
  const int64_t row_bytes = element_count(std::span(shape).subspan(axis + 1)) * bytes_of(past.dtype());
  if (!is_cache || element_count(shape) == 0 || row_bytes < least_row_bytes)
    return with_spare_capacity(shape, past.dtype(), axis);
  const int64_t rows_in_budget = most_spare_bytes / (element_count(shape) / shape[axis] * bytes_of(past.dtype()));
  with_capacity[axis] = shape[axis] + shape[axis] / 2 + least_spare_capacity +
                        std::min(std::max(growth_of_cache * shape[axis], usual_length_of_cache), rows_in_budget);
  return start_of(std::shared_ptr<Allocation>(new Allocation{runtime::map_pages(with_capacity, past.dtype())}), shape,
                  axis);
}

std::optional<int64_t> capacity_of(const Buffer& buffer, size_t axis) {
  const runtime::BufferState& state = runtime::state_of(buffer);
  Shape with_capacity = state.shape;
  const int64_t row = element_count(std::span(with_capacity).subspan(axis + 1));
  for (size_t outer = 0; outer < axis && row > 0; ++outer)
    if (with_capacity[outer] > 1) with_capacity[axis] = std::max(state.strides[outer] / row, state.shape[axis]);
  const Shape strides = row_major_strides(with_capacity);
  for (size_t each = 0; each < with_capacity.size(); ++each)
    if (state.shape[each] > 1 && state.strides[each] != strides[each]) return std::nullopt;
  return with_capacity[axis];
}

bool starts_with(const Buffer& whole, const Buffer& past) {
  const runtime::BufferState &longer = runtime::state_of(whole), &shorter = runtime::state_of(past);
  for (size_t axis = 0; axis < shorter.shape.size(); ++axis)
    if (shorter.shape[axis] > 1 && shorter.strides[axis] != longer.strides[axis]) return false;
  return longer.data == shorter.data;
}

}  // namespace tegula::graph
