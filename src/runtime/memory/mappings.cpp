#include "runtime/memory/mappings.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.hpp"
#include "base/shape.hpp"

namespace tegula::runtime {
namespace {

struct Unmap {
  size_t length;
  bool is_file;

  void operator()(void* start) const { munmap(start, length); }
};

Buffer buffer_in(void* start, Unmap mapping, size_t skipped, Shape shape, DType type) {
  Shape strides = row_major_strides(shape);
  return make_buffer({.owner = std::shared_ptr<void>(start, mapping),
                      .data = static_cast<std::byte*>(start) + skipped,
                      .dtype = type,
                      .shape = std::move(shape),
                      .strides = std::move(strides),
                      .writable = !mapping.is_file});
}

}  // namespace

Buffer map_pages(Shape shape, DType type) {
  const size_t length = static_cast<size_t>(element_count(shape)) * size_of(type);
  void* const start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail(ErrorKind::device, "out of memory for {}{}", type, shape_text(shape));
  madvise(start, length, MADV_NOHUGEPAGE);
  return buffer_in(start, {length, false}, 0, std::move(shape), type);
}

Buffer map_file(const std::filesystem::path& path, uint64_t offset, Shape shape, DType type) {
  const uint64_t skipped = offset % static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  const size_t length = skipped + static_cast<size_t>(element_count(shape)) * size_of(type);
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* const start =
      file < 0 ? MAP_FAILED : mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file, static_cast<off_t>(offset - skipped));
  const int error = errno;
  if (file >= 0) close(file);
  if (start == MAP_FAILED)
    fail(ErrorKind::file, "cannot read '{}': {}", path.filename().string(), std::strerror(error));
  return buffer_in(start, {length, true}, skipped, std::move(shape), type);
}

bool is_in_file(const Buffer& buffer) {
  const Unmap* mapping = std::get_deleter<Unmap>(state_of(buffer).owner);
  return mapping != nullptr && mapping->is_file;
}

void release_pages(const Buffer& buffer) {
  const std::shared_ptr<void>& owner = state_of(buffer).owner;
  madvise(owner.get(), std::get_deleter<Unmap>(owner)->length, MADV_DONTNEED);
}

}  // namespace tegula::runtime
