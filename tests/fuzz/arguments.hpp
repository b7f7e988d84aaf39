#pragma once

// What a random kernel is given, and the memory behind it.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/ops.hpp"
#include "random.hpp"
#include "tegula/queue.hpp"

namespace tegula::fuzz {

// Floats that feed sums are integers no larger than this, so that every order of adding gives the same result.
inline constexpr int small_bound = 4;

struct Layout {
  Shape shape = {};
  Shape strides = {};
  int64_t offset = 0;    // of the first element within its allocation
  int64_t capacity = 0;  // of the allocation, in elements
};

// Dense, padded, stepped, permuted or reversed. Elements share an address only if `may_repeat`.
Layout random_layout(Random& random, const Shape& shape, bool may_repeat);
// A small integer, or else anything, with a liking for the type's extremes.
Word random_word(Random& random, DType type, bool small);

struct Argument {
  detail::Parameter role = detail::Parameter::in;
  DType type = f32;
  Layout layout = {};
  bool small = false;
  bool packed = false;
  bool shares_previous = false;                 // lies in the allocation of the argument before it
  std::optional<ir::Opcode> approximates = {};  // holds the results of this maths function
  Word scalar = 0;
};

// One copy of all the arguments. Each allocation touches an inaccessible page, so that stray reads are caught too.
class Memory {
 public:
  Memory(std::vector<Argument> arguments, uint64_t seed);

  std::vector<detail::Argument> for_device(const Device& device) const;
  // Looks at whole allocations, the gaps between elements included. All NaNs are equal.
  std::optional<std::string> first_difference(const Memory& expected, bool signed_zeros) const;

 private:
  std::vector<Argument> arguments_;
  std::vector<std::shared_ptr<std::byte>> allocations_;  // one for each argument
};

std::string describe(const Argument& argument);

}  // namespace tegula::fuzz
