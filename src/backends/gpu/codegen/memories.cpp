#include "backends/gpu/codegen/memories.hpp"

#include <algorithm>

#include "backends/gpu/obstacle.hpp"

namespace tegula::gpu {
namespace {

// The span of the tensor cores' swizzle.
constexpr int64_t operand_alignment = 1024;

}  // namespace

int64_t Memories::first_fit(bool shared, int64_t bytes, int64_t alignment) const {
  int64_t begin = 0;
  for (const Area& area : live_)
    if (area.is_shared == shared && area.begin < begin + bytes) begin = std::max(begin, round_up(area.end, alignment));
  return begin;
}

Area Memories::allocate(std::string_view type, int64_t bytes, Wish wish, std::string_view hint) {
  const bool is_operand = wish == Wish::operand || wish == Wish::slots || wish == Wish::ring;
  const int64_t alignment = is_operand ? operand_alignment : vector_bytes;
  const int64_t each = round_up(bytes, alignment),
                owners = wish == Wish::gang || wish == Wish::ring
                             ? 1
                             : (wish == Wish::cluster ? team_.clusters : team_.tasks()) * team_.turns;
  const int64_t all = each * owners * calls;
  const int64_t room =
      source_.dialect.shared_bytes - (wish == Wish::scratch || wish == Wish::cluster ? operand_bytes_ : 0);
  // A function takes pointers to global memory only.
  const bool shared = wish != Wish::far && !team_.calls && first_fit(true, all, alignment) + all <= room;
  if (is_operand && !shared)
    throw Obstacle(fmt::format("an mma's operands need {} bytes of shared memory, which has {}",
                               first_fit(true, all, alignment) + all, room));
  // What stays for good must not meet an earlier trip's temporaries.
  const int64_t begin = wish == Wish::far ? peaks_[0] : first_fit(shared, all, alignment);
  Area area{"", shared, begin, begin + all};
  const Text owner = owners == 1 ? "0" : wish == Wish::cluster ? fmt::format("member / {}", team_.cores) : "member";
  const Text offset = plus(std::to_string(begin), times(plus(times(call, owners), owner), fmt::format("{}L", each)));
  const Text pointer = fmt::format("{} {}*", area.space(), type);
  area.pointer =
      source_.let(pointer, fmt::format("({})({})", pointer, plus(shared ? "shared" : "workspace", offset)), hint);
  live_.insert(std::ranges::upper_bound(live_, begin, {}, &Area::begin), area);
  peaks_[shared ? 1 : 0] = std::max(peaks_[shared ? 1 : 0], area.end);
  if (wish == Wish::temporary || wish == Wish::operand) temporaries_.push_back(area);
  return area;
}

void Memories::release(const Area& area) {
  if (!team_.jumps) std::erase_if(live_, [&](const Area& other) { return other.pointer == area.pointer; });
}

void Memories::release_temporaries() {
  for (const Area& area : std::exchange(temporaries_, {})) release(area);
}

}  // namespace tegula::gpu
