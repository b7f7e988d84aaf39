#include "graph/growth.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/shape.hpp"
#include "runtime/buffer.hpp"

namespace tegula::graph {
namespace {

constexpr int64_t least_spare_room = 16;

struct Block {
  Buffer memory;
  std::mutex mutex = {};
  std::map<int64_t, std::weak_ptr<void>> holders = {};  // by their lengths

  // Whether the elements from `length` on may be written.
  bool is_free_past(int64_t length) {
    std::erase_if(holders, [](const auto& holder) { return holder.second.expired(); });
    return holders.upper_bound(length) == holders.end();
  }
};

// The deleter of a grown buffer's owner, which is how its block is found again.
struct Hold {
  std::shared_ptr<Block> block;

  void operator()(void* /*memory*/) { block.reset(); }
};

Buffer start_of(const std::shared_ptr<Block>& block, const Shape& shape, size_t axis) {
  const runtime::BufferState& memory = runtime::state_of(block->memory);
  const std::shared_ptr<void> owner(memory.data, Hold{block});
  block->holders[shape[axis]] = owner;
  return runtime::make_buffer({owner, memory.data, memory.dtype, shape, memory.strides, 0, false});
}

}  // namespace

Buffer grown(const Buffer& past, const Shape& shape, size_t axis) {
  Shape roomy = shape;
  if (const Hold* hold = std::get_deleter<Hold>(runtime::state_of(past).owner)) {
    Block& block = *hold->block;
    roomy[axis] = block.memory.shape()[axis];
    const std::lock_guard lock(block.mutex);
    const int64_t length = past.shape()[axis];
    if (roomy == block.memory.shape() && length < shape[axis] && shape[axis] <= roomy[axis] &&
        starts_with(block.memory, past) && block.is_free_past(length))
      return start_of(hold->block, shape, axis);
  }
  roomy[axis] = shape[axis] + shape[axis] / 2 + least_spare_room;
  return start_of(std::shared_ptr<Block>(new Block{runtime::allocate(roomy, past.dtype())}), shape, axis);
}

std::optional<int64_t> room_of(const Buffer& buffer, size_t axis) {
  const runtime::BufferState& state = runtime::state_of(buffer);
  Shape roomy = state.shape;
  const int64_t row = element_count(std::span(roomy).subspan(axis + 1));
  for (size_t outer = 0; outer < axis && row > 0; ++outer)
    if (roomy[outer] > 1) roomy[axis] = std::max(state.strides[outer] / row, state.shape[axis]);
  const Shape strides = row_major_strides(roomy);
  for (size_t each = 0; each < roomy.size(); ++each)
    if (state.shape[each] > 1 && state.strides[each] != strides[each]) return std::nullopt;
  return roomy[axis];
}

bool starts_with(const Buffer& whole, const Buffer& past) {
  const runtime::BufferState &longer = runtime::state_of(whole), &shorter = runtime::state_of(past);
  for (size_t axis = 0; axis < shorter.shape.size(); ++axis)
    if (shorter.shape[axis] > 1 && shorter.strides[axis] != longer.strides[axis]) return false;
  return longer.data == shorter.data;
}

}  // namespace tegula::graph
