#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/dtype.hpp"
#include "base/internals.hpp"
#include "base/range_map.hpp"
#include "tegula/buffer.hpp"

namespace tegula::runtime {

class Backend;
struct Residence;

struct BufferState {
  std::shared_ptr<void> owner;  // null if the memory is borrowed
  std::byte* data = nullptr;    // the element whose indices are all 0
  DType dtype = f32;
  Shape shape;
  Shape strides;      // in elements, of any sign; unused if packed
  int64_t panel = 0;  // not 0 if packed: see ir::Layout::panels
  bool writable = true;
  std::optional<std::pair<double, double>> value_range = {};
  // Whose chip memory it is in, if any. The last copy of this pointer gives the bytes back.
  std::shared_ptr<const Backend> chip = {};
  // `make_buffer` fills these in, and sub-buffers share them.
  ByteRange whole = {};                       // the addresses of the buffer that this one was cut from
  std::shared_ptr<Residence> residence = {};  // null if the memory is borrowed

  // To other devices, one's chip memory is global memory like any other.
  Space space_on(const Backend& backend) const { return chip.get() == &backend ? Space::chip : Space::global; }
};

inline const BufferState& state_of(const Buffer& buffer) { return *detail::Internals::state(buffer); }
// As a kernel's argument.
inline Word address_of(const Buffer& buffer) { return std::bit_cast<Word>(state_of(buffer).data); }
Buffer make_buffer(BufferState state);
// Row-major, 64-byte aligned and not initialised. Throws a device error if the memory cannot be had.
Buffer allocate(Shape shape, DType type);

// The same elements, first at `address`. It holds no memory, so a job can keep it without holding up what the user
// lets go of.
BufferState moved_to(BufferState buffer, std::byte* address);

// From a buffer's lowest byte to just past its highest. Empty if it has no elements.
ByteRange addresses_of(const BufferState& buffer);
// The bytes of its elements and no others, in rising order.
std::vector<ByteRange> runs_of(const BufferState& buffer);
// Sorts the ranges, and joins those that overlap.
std::vector<ByteRange> merged(std::vector<ByteRange> ranges);
// Whether the strides are row-major, along every axis that has more than one element.
bool is_dense(const BufferState& buffer);
// The end of a sentence that starts with the buffer's role. Empty if it may be written.
std::string why_not_writable(const BufferState& buffer);
// With the rows and columns that pad a packed buffer.
Shape padded_shape(const BufferState& buffer);
// As Launch::words has them: for a packed buffer, those of its leading axes and then two zeros.
Shape strides_of(const BufferState& buffer);
// Between buffers of one type and shape, in any layouts. It waits for nothing.
void copy_elements(const BufferState& to, const BufferState& from, int threads = 1);
void copy_despite_overlap(const BufferState& to, const BufferState& from);
void fill_elements(const BufferState& to, Word word);

}  // namespace tegula::runtime
