// mbarriers, cp.async and TMA.

#include <algorithm>

#include "emulator/instructions.hpp"

namespace emulator {
namespace {

Mbarrier& mbarrier_at(Shared place) {
  if (!place.block.mbarriers.contains(place.offset)) throw Fault{"an mbarrier is used before it is initialised"};
  return place.block.mbarriers.at(place.offset);
}

void open_if_complete(Mbarrier& barrier) {
  if (barrier.arrived == barrier.expected && barrier.bytes == 0) barrier.open();
}

// A block's memory is gone once its threads have ended.
void require_alive(const Block& block) {
  if (block.threads_left == 0) throw Fault{"a block reaches into one that has ended"};
}

void start_copy(Operands operands) {
  constexpr size_t bytes = 16;
  Thread& thread = self();
  const Shared to = cluster().locate(operands[0].bits, bytes, bytes);
  std::array<unsigned char, bytes> data{};
  if (const auto taken = get<uint32_t>(operands[3]); taken > 0) {
    if (operands[1].bits % bytes != 0) throw Fault{"a misaligned cp.async"};
    std::copy_n(get<const unsigned char*>(operands[1]), taken, data.begin());
  }
  to.block.shadow.write(to.offset, bytes, thread.now(), thread.clock);
  std::fill_n(to.data(), bytes, 0xff);
  thread.copies.add([to, data, &thread] {
    to.block.shadow.write(to.offset, bytes, thread.now(), thread.clock);
    std::ranges::copy(data, to.data());
  });
}

// In the order in which it lies in shared memory, but for the swizzle.
std::vector<unsigned char> read_box(const TensorMap& map, Operands coordinates) {
  if (get<std::int32_t>(coordinates[0]) * std::int64_t{map.element_bytes} % 16 != 0)
    throw Fault{"a box starts off a 16-byte boundary"};
  std::vector<unsigned char> bytes;
  for (std::array<uint32_t, 5> at{}; at[map.rank - 1] < map.box[map.rank - 1];) {
    const unsigned char* from = map.data;
    bool exists = true;
    for (uint32_t axis = 0; axis < map.rank; ++axis) {
      const std::int64_t index = std::int64_t{get<std::int32_t>(coordinates[axis])} + at[axis];
      exists &= index >= 0 && index < map.extents[axis];
      from += exists ? index * map.strides[axis] : 0;
    }
    uint64_t element = 0;
    if (exists) std::memcpy(&element, from, map.element_bytes);
    if (map.rounds_to_tf32) element = rounded_to_tf32(element);
    for (uint32_t byte = 0; byte < map.element_bytes; ++byte) bytes.push_back(element >> 8 * byte);
    for (uint32_t axis = 0; (at[axis] += map.steps[axis]) >= map.box[axis] && axis + 1 < map.rank; ++axis) at[axis] = 0;
  }
  return bytes;
}

// It is done at once, but only its mbarrier tells a reader so.
void load_box(const Instruction& instruction, Operands operands) {
  TensorMap map;
  std::memcpy(&map, get<const void*>(operands[1]), sizeof map);
  if (!instruction.has(std::to_string(map.rank) + "d")) throw Fault{"a TMA load has another rank than its tensor map"};
  const std::vector<unsigned char> bytes = read_box(map, operands.subspan(2, map.rank));
  const Shared own = cluster().locate(operands[0].bits, bytes.size(), 1024),
               signals = cluster().locate(operands[2 + map.rank].bits, 8, 8);
  for (size_t rank = 0; rank < cluster().blocks.size(); ++rank) {
    Block& block = cluster().blocks[rank];
    if (instruction.has("multicast::cluster") ? (operands.back().bits >> rank & 1) == 0 : &block != &own.block)
      continue;
    require_alive(block);
    Mbarrier& barrier = mbarrier_at({block, signals.offset});
    ++barrier.loads.time;
    block.shadow.write(own.offset, bytes.size(), barrier.loads, self().clock);
    for (uint32_t index = 0; index < bytes.size(); ++index) block.shared[swizzled(own.offset + index)] = bytes[index];
    barrier.gathered[barrier.loads.agent] = barrier.loads.time;
    barrier.bytes -= std::ssize(bytes);
    open_if_complete(barrier);
  }
}

}  // namespace

void mbarrier(const Instruction& instruction, Operands operands) {
  const Shared place = cluster().locate(operands[0].bits, 8, 8);
  require_alive(place.block);
  if (instruction.has("init")) {
    Mbarrier& barrier = place.block.mbarriers[place.offset];
    barrier.expected = get<uint32_t>(operands[1]);
    barrier.loads.agent = cluster().agents++;
    barrier.gathered = self().clock;
    return;
  }
  Mbarrier& barrier = mbarrier_at(place);
  if (instruction.has("try_wait")) {
    while (barrier.round % 2 == get<uint32_t>(operands[1])) wait_while(barrier.round, barrier.round);
    return self().clock.join(barrier.opened);
  }
  if (instruction.has("expect_tx")) barrier.bytes += get<uint32_t>(operands[1]);
  if (barrier.arrived == barrier.expected) throw Fault{"too many threads arrive at an mbarrier"};
  signal(barrier);
  open_if_complete(barrier);
}

void cp(const Instruction& instruction, Operands operands) {
  if (instruction.has("tensor")) load_box(instruction, operands);
  else if (instruction.has("commit_group")) self().copies.commit();
  else if (instruction.has("wait_group")) self().copies.finish_all_but(operands[0].bits);
  else start_copy(operands);
}

}  // namespace emulator
