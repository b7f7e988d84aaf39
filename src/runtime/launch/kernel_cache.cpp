#include "runtime/launch/kernel_cache.hpp"

#include <link.h>

#include <algorithm>
#include <cstring>

#include "ir/text.hpp"
#include "runtime/launch/disk_cache.hpp"
#include "runtime/profile.hpp"

// The linker's name for the ELF header of the library or program that this file is part of.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((visibility("hidden"))) const ElfW(Ehdr) __ehdr_start;

namespace tegula::runtime {
namespace {

// The linker's hash of this library, or nothing if it was linked without one.
std::string_view build_id() {
  const auto* const image = reinterpret_cast<const char*>(&__ehdr_start);
  const auto* const segments = reinterpret_cast<const ElfW(Phdr)*>(image + __ehdr_start.e_phoff);
  const std::span headers(segments, __ehdr_start.e_phnum);
  const ElfW(Addr) image_address = std::ranges::find(headers, PT_LOAD, &ElfW(Phdr)::p_type)->p_vaddr;
  for (const ElfW(Phdr) & segment : headers) {
    if (segment.p_type != PT_NOTE) continue;
    const auto padded = [&](size_t size) { return (size + segment.p_align - 1) / segment.p_align * segment.p_align; };
    const char* const notes = image + (segment.p_vaddr - image_address);
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      const auto* const note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
      const size_t description = padded(at + sizeof *note + note->n_namesz);
      if (note->n_type == NT_GNU_BUILD_ID && std::strcmp(notes + at + sizeof *note, ELF_NOTE_GNU) == 0)
        return {notes + description, note->n_descsz};
      at = padded(description + note->n_descsz);
    }
  }
  return {};
}

std::atomic<int64_t> backends_made = 0;

}  // namespace

KernelCache::KernelCache(const Backend& backend) : backend_(backend), serial_number_(++backends_made) {}

std::shared_ptr<const Code> KernelCache::code_for(const ir::Module& module) {
  std::string canonical = ir::print(module, ir::Style::canonical);
  // A GPU's code has the kernel's name, for profilers.
  if (backend_.target().kind == DeviceKind::gpu) canonical += module.kernel.name;
  std::unique_lock lock(mutex_);
  auto& [text, entry] = *entries_.try_emplace(std::move(canonical)).first;
  lock.unlock();
  const std::lock_guard compiling(entry.mutex);
  if (!entry.code) entry.code = load_or_compile(module, text);
  return entry.code;
}

std::shared_ptr<const Code> KernelCache::load_or_compile(const ir::Module& module, const std::string& text) {
  const std::string options = backend_.cache_key();
  const DiskCache disk(options.empty() || build_id().empty() ? std::string() : cache_folder());
  // It is no part of the back end's key, since tuning records must hold for both.
  const bool times_itself = profile::is_on() && backend_.target().kind == DeviceKind::gpu;
  const std::string key = fmt::format("{}\n{} {}\n{}", build_id(), options, times_itself, text);
  if (const std::optional<std::string> binary = disk.find(key)) {
    std::shared_ptr<const Code> code = backend_.load(*binary);
    ++loaded_;
    return code;
  }
  const std::string binary = backend_.compile(module);
  ++compiled_;
  std::shared_ptr<const Code> code = backend_.load(binary);
  disk.store(key, binary);
  return code;
}

}  // namespace tegula::runtime
