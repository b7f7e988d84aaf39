#pragma once

// Lets several plans hold each weight once. It keeps nothing alive. Safe from many threads.

#include <map>
#include <memory>
#include <mutex>

#include "runtime/backend.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::graph {

class ConstantPool {
 public:
  // An earlier buffer with the same layout and bytes, or else this one.
  Buffer shared(const Buffer& constant);
  // Where the first element is in the device's own memory.
  std::shared_ptr<std::byte> sent(const Buffer& constant, const runtime::Backend& backend);

 private:
  using State = const runtime::BufferState;

  std::mutex mutex_;
  std::multimap<size_t, std::weak_ptr<State>> by_hash_;
  std::map<State*, std::weak_ptr<std::byte>> sent_;
  size_t next_sweep_ = 0;  // the size at which the entries of freed buffers go
};

}  // namespace tegula::graph
