#include "runtime/memory/device_memory.hpp"

#include "base/error.hpp"
#include "base/shape.hpp"
#include "runtime/profile.hpp"

namespace tegula::runtime {

Buffer allocate_on(const Backend& backend, Shape shape, DType type) {
  if (backend.memory() == nullptr) return allocate(std::move(shape), type);
  const int64_t bytes = element_count(shape) * bytes_of(type);
  const std::shared_ptr<std::byte> memory = backend.memory()->allocate(bytes, Space::global);
  BufferState state{memory, memory.get(), type, shape, row_major_strides(shape)};
  if (!memory) fail_for_room(backend, state, bytes, {});
  return make_buffer(std::move(state));
}

Buffer sent_to(const Backend& backend, const Buffer& buffer) {
  if (backend.memory() == nullptr) return buffer;
  Buffer sent = allocate_on(backend, buffer.shape(), buffer.dtype());
  const DeviceMemory::Run run{state_of(sent).data, state_of(buffer).data, buffer.size() * bytes_of(buffer.dtype())};
  backend.memory()->upload({&run, 1});
  return sent;
}

Buffer fetched(const Backend& backend, const Buffer& buffer) {
  Buffer dense = buffer;
  if (!is_dense(state_of(buffer))) {
    dense = allocate_on(backend, buffer.shape(), buffer.dtype());
    copy_on(backend, state_of(dense), state_of(buffer));
  }
  if (backend.memory() == nullptr) return dense;
  Buffer host = allocate(buffer.shape(), buffer.dtype());
  const DeviceMemory::Run run{state_of(dense).data, state_of(host).data, host.size() * bytes_of(host.dtype())};
  if (run.bytes > 0) backend.memory()->download({&run, 1});
  return host;
}

void copy_on(const Backend& backend, const BufferState& to, const BufferState& from) {
  const profile::Call call(backend, "copy", element_count(to.shape) * bytes_of(to.dtype));
  if (backend.memory() != nullptr) backend.memory()->copy(to, from);
  else copy_despite_overlap(to, from);
}

void fill_on(const Backend& backend, const BufferState& to, Word word) {
  const profile::Call call(backend, "fill", element_count(to.shape) * bytes_of(to.dtype));
  if (backend.memory() != nullptr) backend.memory()->fill(to, word);
  else fill_elements(to, word);
}

void fail_for_room(const Backend& backend, const BufferState& buffer, int64_t bytes, Location where) {
  const bool is_whole = bytes == element_count(buffer.shape) * bytes_of(buffer.dtype);
  fail(ErrorKind::device, where, "a buffer {}{}{} requires {} bytes of global memory, but {} has {} free of {}",
       buffer.dtype, shape_text(buffer.shape), is_whole ? "" : ", with the memory that it is part of,", bytes,
       backend.name(), backend.memory()->free_bytes(), backend.target().capacity(Space::global));
}

}  // namespace tegula::runtime
