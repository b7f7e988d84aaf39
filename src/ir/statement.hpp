#pragma once

#include <string>
#include <vector>

#include "ir/builder.hpp"

namespace tegula::ir {

// A `statement` op, by name. Its location has the statement's first line.
struct Statement {
  enum class Kind : std::uint8_t {
    plain,
    entry,    // the first of its function
    resumed,  // it has begun before, and a helper or a lambda has run in between
  };

  Kind kind = Kind::plain;
  int64_t depth = 0;          // how many plain C++ helpers are in progress
  int64_t function_line = 0;  // where its function begins
  int64_t last_line = 0;
  std::string function = {};
  std::vector<std::string> names = {};  // of the values
  Values values = {};

  static Statement of(const Op& op);
  static int64_t depth_of(const Op& op) { return op.attributes[1]; }
  Draft draft() const;
};

bool has_statements(const Module& module);
void remove_statements(Module& module);

}  // namespace tegula::ir
