#pragma once

// The line information of one generated function, for gdb and perf.

#include <llvm-c/Types.h>

#include <map>
#include <string>

#include "base/error.hpp"

namespace tegula::cpu {

class LineTable {
 public:
  LineTable(LLVMValueRef function, const std::string& name, Location start);
  LineTable(const LineTable&) = delete;
  LineTable& operator=(const LineTable&) = delete;
  ~LineTable();

  const std::string& name() const { return name_; }
  Location current() const { return current_; }
  // For the instructions that the builder makes from now on. A location with no line changes nothing.
  void move_to(Location location, LLVMBuilderRef builder);

 private:
  LLVMMetadataRef file_of(Location location) const;

  std::string name_;
  Location current_;
  LLVMContextRef context_;
  LLVMDIBuilderRef builder_;
  LLVMMetadataRef function_;
  std::map<std::string_view, LLVMMetadataRef> scopes_;  // by file
};

}  // namespace tegula::cpu
