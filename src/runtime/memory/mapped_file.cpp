#include "runtime/memory/mapped_file.hpp"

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

  void operator()(void* start) const { munmap(start, length); }
};

}  // namespace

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
  Shape strides = row_major_strides(shape);
  return make_buffer({.owner = std::shared_ptr<void>(start, Unmap{length}),
                      .data = static_cast<std::byte*>(start) + skipped,
                      .dtype = type,
                      .shape = std::move(shape),
                      .strides = std::move(strides),
                      .writable = false});
}

bool is_mapped(const Buffer& buffer) { return std::get_deleter<Unmap>(state_of(buffer).owner) != nullptr; }

void release_pages(const Buffer& buffer) {
  const std::shared_ptr<void>& owner = state_of(buffer).owner;
  madvise(owner.get(), std::get_deleter<Unmap>(owner)->length, MADV_DONTNEED);
}

}  // namespace tegula::runtime
