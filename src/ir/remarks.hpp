#pragma once

// What a compiler did with each loop, for a user who asks.

#include <string>
#include <vector>

#include "ir/ir.hpp"

namespace tegula::ir {

struct Remark {
  Location location;
  std::string text;
  bool is_vectorised = false;
};

using Remarks = std::vector<Remark>;

// Says of each loop that it is not vectorised.
Remarks refuse_all(const Module& module, std::string_view why);
// A line for each that differs, in the order of the source.
std::string remarks_text(const Remarks& remarks);

}  // namespace tegula::ir
