#include "plan/constant_pool.hpp"

#include <bit>
#include <string_view>
#include <tuple>

#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {
namespace {

// Weights differ early, if they differ at all.
constexpr size_t hashed_bytes = 4096;

std::string_view bytes_in(const runtime::BufferState& state) {
  const ByteRange range = runtime::addresses_of(state);
  return {std::bit_cast<const char*>(range.begin), static_cast<size_t>(range.size())};
}

auto layout_of(const runtime::BufferState& state) {
  return std::tie(state.dtype, state.shape, state.strides, state.panel);
}

}  // namespace

Buffer ConstantPool::shared(const Buffer& constant) {
  State& state = runtime::state_of(constant);
  const std::string_view bytes = bytes_in(state);
  const size_t hash = std::hash<std::string_view>()(bytes.substr(0, hashed_bytes));
  const std::lock_guard lock(mutex_);
  for (auto [entry, last] = by_hash_.equal_range(hash); entry != last; ++entry) {
    const std::shared_ptr<State> earlier = entry->second.lock();
    if (earlier && layout_of(*earlier) == layout_of(state) &&
        (earlier->data == state.data || bytes_in(*earlier) == bytes))
      return detail::Internals::make<Buffer>(earlier);
  }
  if (by_hash_.size() >= next_sweep_) {
    std::erase_if(by_hash_, [](const auto& entry) { return entry.second.expired(); });
    std::erase_if(sent_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * by_hash_.size();
  }
  by_hash_.emplace(hash, detail::Internals::state(constant));
  return constant;
}

std::shared_ptr<std::byte> ConstantPool::sent(const Buffer& constant, const runtime::Backend& backend) {
  State& state = runtime::state_of(constant);
  const std::lock_guard lock(mutex_);
  if (std::shared_ptr<std::byte> earlier = sent_[&state].lock()) return earlier;
  // The copy is aligned as the original is. It keeps that alive, so that no other buffer takes its place in the map.
  const ByteRange range = runtime::addresses_of(state);
  const auto skipped = static_cast<int64_t>(range.begin % runtime::buffer_alignment);
  const auto both = std::make_shared<std::pair<Buffer, Buffer>>(
      constant, runtime::allocate_on(backend, {skipped + range.size()}, u8));
  const runtime::DeviceMemory::Run run{runtime::state_of(both->second).data + skipped,
                                       std::bit_cast<std::byte*>(range.begin), range.size()};
  if (run.bytes > 0) backend.memory()->upload({&run, 1});
  std::shared_ptr<std::byte> first(both, run.device + (run.bytes > 0 ? state.data - run.host : 0));
  sent_[&state] = first;
  return first;
}

}  // namespace tegula::graph
