#include "runtime/launch/private_arguments.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/shape.hpp"
#include "runtime/queue/schedule.hpp"

namespace tegula::runtime {
namespace {

constexpr int64_t cache_line = 64;
constexpr int unwritten = 0xFF;  // a NaN in every float type

// Kernels may add in different orders and contract multiply-adds, so floats agree only closely.
double tolerance(DType type) { return type == bf16 ? 5e-2 : type == f16 ? 1e-2 : type == f32 ? 1e-4 : 1e-9; }

std::vector<std::byte> elements_of(const Buffer& buffer) {
  std::vector<std::byte> bytes(buffer.size() * size_of(buffer.dtype()));
  buffer.copy_to(bytes.data());
  return bytes;
}

// An element may be off by a share of its own size and of a typical one's, since sums cancel.
std::string first_difference(const Buffer& actual, const Buffer& expected) {
  const std::vector<std::byte> got = elements_of(actual), wanted = elements_of(expected);
  if (got == wanted) return {};
  const DType type = actual.dtype();
  const int64_t count = actual.size();
  const auto word = [&](const auto& bytes, int64_t at) { return read_word(&bytes[at * size_of(type)], type); };
  double typical = 0;
  for (int64_t at = 0; is_float(type) && at < count; ++at)
    if (const double value = to_double(word(wanted, at)); std::isfinite(value)) typical += std::abs(value) / count;
  const auto close = [&](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance(type) * (std::abs(b) + typical);
  };
  Shape index(actual.shape().size());
  for (int64_t at = 0; at < count; ++at, next_index(index, actual.shape())) {
    const Word a = word(got, at), b = word(wanted, at);
    if (is_float(type) ? !close(to_double(a), to_double(b)) : a != b)
      return fmt::format("has {} at {}, where {} is expected", word_text(a, type), shape_text(index),
                         word_text(b, type));
  }
  return {};
}

}  // namespace

std::vector<const Buffer*> buffers_of(std::span<const detail::Argument> arguments) {
  std::vector<const Buffer*> buffers;
  for (const detail::Argument& argument : arguments) {
    const auto* list = std::get_if<std::vector<Buffer>>(&argument);
    if (list == nullptr) buffers.push_back(std::get_if<Buffer>(&argument));
    else std::ranges::transform(*list, std::back_inserter(buffers), [](const Buffer& item) { return &item; });
  }
  return buffers;
}

PrivateArguments::PrivateArguments(std::span<const detail::Argument> originals, const ir::Module& module)
    : arguments_(originals.begin(), originals.end()) {
  const std::vector<const Buffer*> buffers = buffers_of(originals);
  std::vector<ByteRange> all, read, written;
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index] == nullptr || buffers[index]->size() == 0) continue;
    const BufferState& state = state_of(*buffers[index]);
    const ir::Access access = module.parameters[index].access;
    all.push_back(addresses_of(state));
    if (access != ir::Access::in) written.push_back(all.back());
    if (access == ir::Access::out) continue;
    wait_to_read(*buffers[index]);
    std::ranges::copy(runs_of(state), std::back_inserter(read));
  }
  for (const ByteRange range : merged(all)) regions_.push_back({range, allocate({range.size() + cache_line}, u8)});
  for (const ByteRange run : merged(read))
    inputs_.push_back({run, std::ranges::any_of(written, [&](ByteRange range) { return range.overlaps(run); })});
  restore_all();

  const auto move = [&](Buffer& buffer) {
    if (buffer.size() == 0) return;
    BufferState state = state_of(buffer);
    const auto address = std::bit_cast<std::uintptr_t>(state.data);
    const BufferState& memory = state_of(region_of(address).memory);
    state.data = copy_of(address);
    std::tie(state.owner, state.whole, state.residence) = std::tie(memory.owner, memory.whole, memory.residence);
    buffer = make_buffer(std::move(state));
  };
  for (detail::Argument& argument : arguments_) {
    if (auto* buffer = std::get_if<Buffer>(&argument)) move(*buffer);
    if (auto* list = std::get_if<std::vector<Buffer>>(&argument)) std::ranges::for_each(*list, move);
  }
}

const PrivateArguments::Region& PrivateArguments::region_of(std::uintptr_t address) const {
  return *std::ranges::upper_bound(regions_, address, {}, [](const Region& region) { return region.addresses.end; });
}

std::byte* PrivateArguments::copy_of(std::uintptr_t address) const {
  const auto& [addresses, memory] = region_of(address);
  return state_of(memory).data + addresses.begin % cache_line + (address - addresses.begin);
}

void PrivateArguments::copy_in(ByteRange addresses) const {
  std::memcpy(copy_of(addresses.begin), std::bit_cast<const std::byte*>(addresses.begin), addresses.size());
}

void PrivateArguments::restore_inputs() const {
  for (const Input& input : inputs_)
    if (input.overwritten) copy_in(input.addresses);
}

void PrivateArguments::restore_all() const {
  for (const Region& region : regions_) std::memset(state_of(region.memory).data, unwritten, region.memory.size());
  for (const Input& input : inputs_) copy_in(input.addresses);
}

std::string PrivateArguments::difference_from(const PrivateArguments& expected) const {
  for (size_t position = 0; position < arguments_.size(); ++position) {
    const auto ours = buffers_of({&arguments_[position], 1}), theirs = buffers_of({&expected.arguments_[position], 1});
    for (size_t item = 0; item < ours.size(); ++item) {
      if (ours[item] == nullptr || !state_of(*ours[item]).writable) continue;
      if (const std::string text = first_difference(*ours[item], *theirs[item]); !text.empty())
        return fmt::format("{}argument {} {}", ours.size() > 1 ? fmt::format("buffer {} of ", item + 1) : "",
                           position + 1, text);
    }
  }
  return {};
}

}  // namespace tegula::runtime
