#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/dtype.hpp"

namespace tegula::ir {

enum class Opcode : std::uint8_t {
#define TEGULA_OP(name, ...) name,
#include "ir/ops.def"
};

enum class Family : std::uint8_t {
  source,
  elementwise,
  maths,
  rearrange,
  reduce,
  matrix,
  view,
  access,
  order,
  lowered,
  control,
  report,
};

// The element types that an op's first operand may have, or its result if it has no operand.
enum class Types : std::uint8_t { all, numbers, floats, integers, bits, booleans };

enum class Effect : std::uint8_t {
  none,
  allocates,
  reads,
  writes,
  hints,   // changes no result, but must not be removed
  orders,  // nothing that touches memory may move across it
  reports,
  nested,  // those of its regions
};

struct OpInfo {
  static constexpr int any = -1;

  Opcode code;
  std::string_view name;
  Family family;
  int operands;
  Types types;
  Effect effect;
};

std::span<const OpInfo> op_table();
inline const OpInfo& info(Opcode code) { return op_table()[static_cast<size_t>(code)]; }
std::optional<Opcode> opcode_named(std::string_view name);
bool allows(Types types, DType type);

inline bool is_elementwise(Opcode code) {
  return info(code).family == Family::elementwise || info(code).family == Family::maths;
}

}  // namespace tegula::ir
