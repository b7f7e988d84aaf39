#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "base/dtype.hpp"
#include "base/internals.hpp"
#include "tegula/buffer.hpp"

namespace tegula::runtime {

struct BufferState {
  std::shared_ptr<void> owner;  // null if the memory is borrowed
  std::byte* data = nullptr;    // the element whose indices are all 0
  DType dtype = f32;
  Shape shape;
  Shape strides;      // in elements, of any sign; unused if packed
  int64_t panel = 0;  // not 0 if packed: see ir::Layout::panels
  bool writable = true;
  std::optional<std::pair<double, double>> value_range = {};
};

inline const BufferState& state_of(const Buffer& buffer) { return *detail::Internals::state(buffer); }
Buffer make_buffer(BufferState state);
// Row-major, 64-byte aligned and not initialised. Throws a device error if the memory cannot be had.
Buffer allocate(Shape shape, DType type);

}  // namespace tegula::runtime
