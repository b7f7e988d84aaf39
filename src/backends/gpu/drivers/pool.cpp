#include "backends/gpu/drivers/pool.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/gpu.hpp"
#include "base/shape.hpp"

namespace tegula::gpu {
namespace {

// Eight sizes for each power of two.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 8);
  return round_up(std::max<int64_t>(bytes, 1), std::max<int64_t>(step, 256));
}

}  // namespace

Pool::~Pool() { release_spares(); }

void Pool::release_spares() {
  if (visitor_ && !spares_.empty()) {
    const std::unique_ptr<Stream> stream = driver_->make_stream();
    stream->follow(*visitor_->stream);
    stream->finish();
  }
  for (const auto& [bytes, memory] : spares_) driver_->release(memory);
  spares_.clear();
  spare_bytes_ = 0;
}

Capture* Pool::capture() const {
  const OnStream* scope = OnStream::current(*this);
  return scope != nullptr ? scope->capture.get() : nullptr;
}

// Spare memory may still be in use on the GPU, and a graph's replays do not wait for that.
std::shared_ptr<std::byte> Pool::allocate(int64_t bytes) {
  driver_->free_what_graphs_kept();
  Capture* const capturing = capture();
  std::shared_ptr<std::byte> memory = take(bytes, capturing == nullptr);
  if (capturing != nullptr) capturing->keep(memory);
  return memory;
}

std::shared_ptr<std::byte> Pool::take(int64_t bytes, bool may_be_spare) {
  const int64_t size = size_class(bytes);
  const std::lock_guard lock(mutex_);
  if (size > driver_->memory_bytes - used_bytes_) return nullptr;
  std::byte* memory = nullptr;
  // The one that was freed last, so that a model meets the same addresses on each run.
  if (const auto [first, end] = spares_.equal_range(size); may_be_spare && first != end) {
    memory = spares_.extract(std::prev(end)).mapped();
    spare_bytes_ -= size;
  } else if (spare_bytes_ > driver_->memory_bytes / 4 || (memory = driver_->allocate(size)) == nullptr) {
    release_spares();
    if ((memory = driver_->allocate(size)) == nullptr) return nullptr;
  }
  used_bytes_ += size;
  return {memory, [pool = shared_from_this(), size](std::byte* freed) {
            const std::lock_guard guard(pool->mutex_);
            pool->spares_.emplace(size, freed);
            pool->spare_bytes_ += size;
            pool->used_bytes_ -= size;
          }};
}

int64_t Pool::free_bytes() const {
  const std::lock_guard lock(mutex_);
  return driver_->memory_bytes - used_bytes_;
}

std::shared_ptr<Pool::Lane> Pool::visit(void* stream) {
  std::unique_lock turn(visitor_mutex_);
  if (!visitor_) {
    const std::lock_guard lock(mutex_);
    visitor_ = std::make_unique<Lane>(Lane{.stream = driver_->make_stream(), .is_visitor = true});
  }
  visitor_->stream->visit(stream, capture() != nullptr);
  turn.release();
  return {visitor_.get(), [pool = shared_from_this()](Lane* lane) {
            lane->stream->leave();
            pool->visitor_mutex_.unlock();
          }};
}

std::shared_ptr<Pool::Lane> Pool::lease() {
  const OnStream* scope = OnStream::current(*this);
  return scope != nullptr ? visit(scope->stream.handle) : lease_own();
}

std::shared_ptr<Pool::Lane> Pool::lease_own() {
  const std::lock_guard lock(mutex_);
  if (lanes_.empty()) lanes_.push_back(std::make_unique<Lane>(Lane{driver_->make_stream()}));
  if (visitor_) lanes_.back()->stream->follow(*visitor_->stream);
  Lane* const lane = lanes_.back().release();
  lanes_.pop_back();
  return {lane, [pool = shared_from_this()](Lane* freed) {
            const std::lock_guard guard(pool->mutex_);
            pool->lanes_.emplace_back(freed);
          }};
}

}  // namespace tegula::gpu
