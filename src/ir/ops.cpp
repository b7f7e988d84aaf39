#include "ir/ops.hpp"

namespace tegula::ir {
namespace {

constexpr int any = OpInfo::any;

constexpr OpInfo table[] = {
#define TEGULA_OP(name, family, operands, types, effect, rule) \
  {Opcode::name, #name, Family::family, operands, Types::types, Effect::effect},
#include "ir/ops.def"
};

}  // namespace

std::span<const OpInfo> op_table() { return table; }

std::optional<Opcode> opcode_named(std::string_view name) {
  for (const OpInfo& row : table)
    if (row.name == name) return row.code;
  return std::nullopt;
}

bool allows(Types types, DType type) {
  switch (types) {
    case Types::all: return true;
    case Types::numbers: return type != boolean;
    case Types::floats: return is_float(type);
    case Types::integers: return is_integer(type);
    case Types::bits: return !is_float(type);
    case Types::booleans: return type == boolean;
  }
  return false;
}

}  // namespace tegula::ir
