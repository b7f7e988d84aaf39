#pragma once

// A task's own memory, placed by lifetime.

#include <vector>

#include "backends/gpu/ir/source.hpp"

namespace tegula::gpu {

class Memories {
 public:
  enum class Wish : std::uint8_t {
    temporary,  // shared, if it fits; until the op ends
    operand,    // likewise, but it must be shared
    scratch,    // shared, if it leaves room for operands; until it is released
    slots,      // likewise, but it must be shared
    ring,       // slots that all the block's tasks share
    cluster,    // a scratch that a cluster's tasks share
    gang,       // likewise, for all the block's
    far,        // in the workspace, for good
  };
  Memories(Source& source, const Team& team, int64_t operand_bytes)
      : source_(source), team_(team), operand_bytes_(operand_bytes) {}

  // Within a function, each call has its own copy of every area.
  int64_t calls = 1;
  Text call = "0";

  Area allocate(std::string_view type, int64_t bytes, Wish wish, std::string_view hint);
  void release(const Area& area);
  void release_temporaries();
  int64_t bytes(bool shared) const { return peaks_[shared ? 1 : 0]; }

 private:
  int64_t first_fit(bool shared, int64_t bytes, int64_t alignment) const;

  Source& source_;
  const Team& team_;
  int64_t operand_bytes_;
  std::vector<Area> live_, temporaries_;
  int64_t peaks_[2] = {};
};

}  // namespace tegula::gpu
