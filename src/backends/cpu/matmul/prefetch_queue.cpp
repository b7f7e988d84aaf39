#include "backends/cpu/matmul/prefetch_queue.hpp"

namespace tegula::cpu {

void PrefetchQueue::clear() const {
  out_.store(next(), out_.number(0), i64);
  out_.store(end(), out_.number(0), i64);
  out_.store(word(out_.number(2)), list_, i64);
}

void PrefetchQueue::add(const std::function<void(const std::function<void(Reg)>&)>& fill) const {
  const Variable count = out_.variable(select(out_.load(next(), i64) > 0, out_.number(0), out_.load(end(), i64)));
  fill([&](Reg address) {
    out_.store(word(least(count.get(), capacity - 1) + 2), address, i64);
    count.set(count.get() + 1);
  });
  out_.store(next(), out_.number(0), i64);
  out_.store(end(), least(count.get(), capacity), i64);
}

void PrefetchQueue::fetch(int64_t most_entries) const {
  const Reg first = out_.load(next(), i64), last = least(first + most_entries, out_.load(end(), i64));
  out_.loop(first, last, 1, [&](Reg entry) {
    const Reg address = out_.load_pointer(list_, entry + 2);
    for (int64_t offset = 0; offset < entry_bytes; offset += 64)
      out_.prefetch(out_.at(address, out_.number(offset), u8));
  });
  out_.store(next(), last, i64);
}

// With nothing left, the loop fetches one place again and again, which costs nothing.
PrefetchQueue::Share PrefetchQueue::take(Reg most_halves) const {
  const Reg first = out_.load(next(), i64), last = least(first + most_halves / 2, out_.load(end(), i64));
  out_.store(next(), last, i64);
  return {word(greatest(least(first, last - 1), 0) + 2), greatest((last - first) * 2 - 1, 0)};
}

void PrefetchQueue::fetch_half(const Emitter& out, const Share& share, Reg half) {
  const Reg own = least(half, share.last_half), address = out.load_pointer(share.entries, binary(LLVMLShr, own, 1));
  for (int64_t offset = 0; offset < entry_bytes / 2; offset += 64)
    out.prefetch(out.at(address, binary(LLVMAnd, own, 1) * (entry_bytes / 2) + offset, u8));
}

}  // namespace tegula::cpu
