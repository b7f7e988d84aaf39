#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/ir.hpp"
#include "runtime/memory/buffer.hpp"
#include "tegula/queue.hpp"

namespace tegula::runtime {

// In the order of a module's parameters, with null for a number.
std::vector<const Buffer*> buffers_of(std::span<const detail::Argument> arguments);

// A kernel's arguments, moved to host memory of their own. Layouts, alignments and overlaps stay as they were, so they
// take the same specialisation.
class PrivateArguments {
 public:
  // What `module` only writes starts as a pattern, so that an element which a kernel leaves out shows.
  PrivateArguments(std::span<const detail::Argument> originals, const ir::Module& module);

  const std::vector<detail::Argument>& arguments() const { return arguments_; }
  // Brings back the inputs that `module` overwrites.
  void restore_inputs() const;
  // Brings back every byte.
  void restore_all() const;
  // Where these buffers first differ from the other's, by more than rounding explains. Empty if nowhere.
  std::string difference_from(const PrivateArguments& expected) const;

 private:
  struct Region {
    ByteRange addresses;  // the originals'
    Buffer memory;
  };
  struct Input {
    ByteRange addresses;
    bool overwritten;
  };

  const Region& region_of(std::uintptr_t address) const;
  std::byte* copy_of(std::uintptr_t address) const;
  void copy_in(ByteRange addresses) const;

  std::vector<detail::Argument> arguments_;
  std::vector<Region> regions_;
  std::vector<Input> inputs_;
};

}  // namespace tegula::runtime
