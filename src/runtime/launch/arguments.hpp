#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/signature.hpp"
#include "runtime/memory/buffer.hpp"
#include "tegula/queue.hpp"

namespace tegula::runtime {

// What one submit passes, checked against the kernel's parameters, with lists laid out flat. It points into what it is
// made from.
class Arguments {
 public:
  Arguments(const std::string& kernel, std::span<const detail::Parameter> formals,
            std::span<const detail::Argument> given, Location where);

  // All that a kernel is specialised on, but for pinned extents.
  std::string key() const;
  bool fits_pins(const ir::Module& module) const;
  ir::Signature signature() const;
  // Throws unless the module may write all that it does.
  void check_outputs(const ir::Module& module) const;
  std::vector<Word> words() const;
  // As Launch::spaces.
  std::vector<Space> spaces(const Backend& backend) const;

 private:
  struct Entry {
    const BufferState* buffer = nullptr;  // null for a number
    detail::Number number;
    size_t formal = 0;
    size_t position = 0;  // among those given
    bool may_be_written = false;
    ByteRange addresses;
    ir::Parameter parameter;
  };

  void add_buffer(const Buffer& buffer, detail::Parameter kind, size_t formal, size_t position);
  void group_overlaps();
  [[noreturn]] void refuse(size_t position, std::string_view rule) const;

  const std::string& kernel_;
  Location where_;
  std::vector<Entry> entries_;
};

// As the members of these names, for arguments that are only described.
std::string key_of(const ir::Signature& signature);
bool fits_pins(const ir::Module& module, const ir::Signature& signature);

}  // namespace tegula::runtime
