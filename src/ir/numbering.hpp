#pragma once

// A body's ops in order, with those of their regions, and the users of each value.

#include <unordered_map>
#include <vector>

#include "ir/ir.hpp"

namespace tegula::ir {

class Numbering {
 public:
  explicit Numbering(const Block& body) { number(body); }

  const std::vector<const Op*>& users_of(const Value* value) const;
  // Whether `user` is the value's only use, and runs once for each time that it is made.
  bool ends_at(const Value* value, const Op& user) const;

 protected:
  // The numbers of an op, and of the last op in its regions.
  struct Span {
    size_t first, last;
  };

  std::vector<const Op*> ops_;
  std::unordered_map<const Op*, Span> spans_;

 private:
  void number(const Block& block);

  std::unordered_map<const Value*, std::vector<const Op*>> users_;
};

}  // namespace tegula::ir
