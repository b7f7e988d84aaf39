#pragma once

// What a launch does, worked out afterwards from its IR and its words, so that recording it costs nothing.

#include <span>
#include <string_view>

#include "ir/ir.hpp"

namespace tegula::profiler {

struct Work {
  double operations = 0;  // on floats, and an mma's on any type; a multiply-add is two
  double bytes = 0;       // of its arguments, each byte at most once as read and once as written
  DType dtype = f32;      // that most of the operations take
  bool depends_on_data = false;
};

class WorkCounter {
 public:
  explicit WorkCounter(std::string_view module);

  // It samples long loops, and so evaluates about `effort` ops, or a few for each loop if that is more.
  // The words of addresses and floats may be anything.
  Work count(std::span<const Word> words, int64_t effort) const;

 private:
  ir::Module module_;
};

}  // namespace tegula::profiler
