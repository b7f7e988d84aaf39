#pragma once

// The addresses that the debugger shows. A scratch on a simulated device has its own; the rest are made up.

#include <map>

#include "debugger/value.hpp"

namespace tegula::debugger {

// An argument or a scratch, as one core has it.
struct Area {
  Space space = Space::global;
  int64_t address = 0;
  std::byte* first = nullptr;
  int64_t bytes = 0;
  const ir::Value* memory = nullptr;
};
using Areas = std::vector<Area>;

class AddressPlan {
 public:
  AddressPlan(const runtime::Launch& launch, const ir::Module& module);

  const Areas& arguments() const { return arguments_; }
  // `depth` counts the calls in progress of its function.
  Area area_of(const interp::Memory& scratch, int64_t bytes, int64_t depth);

 private:
  int64_t reserve(Space space, int64_t bytes);

  Areas arguments_;
  std::map<Space, int64_t> ends_;
  std::map<std::pair<const ir::Op*, int64_t>, int64_t> made_up_;
};

struct Place {
  Space space = Space::global;
  int64_t address = 0;

  std::string text() const;  // "core:0x400"
};

std::optional<Space> space_named(std::string_view name);
// Of a byte in one of the areas.
Place place_of(const Areas& areas, const std::byte* byte);
// What gdb's x shows. `format` is what follows its slash; by default the elements have the type of what lies there.
std::string examine(const Areas& areas, Place place, std::string_view format);

}  // namespace tegula::debugger
