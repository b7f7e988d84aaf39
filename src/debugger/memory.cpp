#include "debugger/memory.hpp"

#include <algorithm>
#include <charconv>

#include "backends/sim/chip.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::debugger {
namespace {

constexpr int64_t spacing = 256;
constexpr int64_t most_examined = 4096;
constexpr int64_t bytes_in_a_row = 16;

const Area& area_at(const Areas& areas, Place place, int64_t bytes) {
  // Scratches that were placed by hand may overlap, and the latest then counts.
  for (auto area = areas.rbegin(); area != areas.rend(); ++area)
    if (area->space == place.space && place.address >= area->address &&
        place.address <= area->address + area->bytes - bytes)
      return *area;
  fail(ErrorKind::argument, "Cannot access memory at {}: no argument, and no Scratch of this task, lies there.",
       place.text());
}

DType type_for(char format, int64_t bytes, DType own) {
  if (bytes == bytes_of(own) && (format == '\0' || (format == 'f' && is_float(own)))) return own;
  if (format == 'f' && bytes == 1) fail(ErrorKind::argument, "a float has 2, 4 or 8 bytes: add h, w or g");
  if (format == 'f') return bytes == 2 ? f16 : bytes == 4 ? f32 : f64;
  return bytes == 1 ? i8 : bytes == 2 ? i16 : bytes == 4 ? i32 : i64;
}

}  // namespace

AddressPlan::AddressPlan(const runtime::Launch& launch, const ir::Module& module) {
  const auto note = [&](const ir::Op& op) {
    if (op.code != ir::Opcode::scratch || op.attributes.size() < 2) return;
    int64_t& end = ends_[static_cast<Space>(op.attributes[0])];
    end = std::max(end, op.attributes[1] + element_count(op.result()->shape()) * bytes_of(op.result()->dtype()));
  };
  for (const ir::Function& function : module.functions) ir::walk(*function.body, note);
  ir::walk(*module.kernel.body, note);
  for (size_t index = 0; index < module.parameters.size(); ++index) {
    const ir::Value* parameter = module.kernel.body->argument(index);
    if (!parameter->type.is_view()) continue;
    const interp::View view(parameter, module.parameters[index],
                            std::span(launch.words).subspan(runtime::first_word(module, index)));
    if (element_count(view.extents()) == 0) continue;
    const interp::Memory& memory = view.memory();
    const int64_t bytes = (memory.greatest_offset - memory.least_offset + 1) * memory.element_bytes;
    arguments_.push_back(
        {launch.space_of(index), reserve(launch.space_of(index), bytes), memory.lowest_byte(), bytes, parameter});
  }
}

int64_t AddressPlan::reserve(Space space, int64_t bytes) {
  const int64_t address = round_up(ends_[space], spacing);
  ends_[space] = address + bytes;
  return address;
}

Area AddressPlan::area_of(const interp::Memory& scratch, int64_t bytes, int64_t depth) {
  const ir::Op& op = *scratch.value->op;
  const auto space = static_cast<Space>(op.attributes[0]);
  const auto [entry, is_new] = made_up_.try_emplace({&op, depth});
  if (is_new) entry->second = op.attributes.size() > 1 && depth <= 1 ? op.attributes[1] : reserve(space, bytes);
  return {space, entry->second, scratch.data, bytes, scratch.value};
}

std::string Place::text() const { return fmt::format("{}:{:#x}", sim::space_name(space), address); }

std::optional<Space> space_named(std::string_view name) {
  const auto* found = std::ranges::find(sim::space_names, name);
  return found != sim::space_names.end() ? std::optional(static_cast<Space>(found - sim::space_names.begin()))
                                         : std::nullopt;
}

Place place_of(const Areas& areas, const std::byte* byte) {
  for (const Area& area : areas)
    if (byte != nullptr && byte >= area.first && byte < area.first + area.bytes)
      return {area.space, area.address + (byte - area.first)};
  fail(ErrorKind::argument, "the element hangs over an edge, and has no address");
}

std::string examine(const Areas& areas, Place place, std::string_view format) {
  int64_t count = 1;
  const auto [letters, error] = std::from_chars(format.data(), format.data() + format.size(), count);
  if (error == std::errc::result_out_of_range || count < 1 || count > most_examined)
    fail(ErrorKind::argument, "x shows from 1 to {} elements", most_examined);
  const DType own = area_at(areas, place, 1).memory->dtype();
  int64_t bytes = bytes_of(own);
  std::string style;
  for (const char letter : format.substr(letters - format.data())) {
    if (const size_t unit = std::string_view("bhwg").find(letter); unit != std::string_view::npos) bytes = 1 << unit;
    else style += letter;
  }
  const DType type = type_for(style[0], bytes, own);
  std::string text;
  for (int64_t index = 0; index < count; ++index, place.address += bytes) {
    const Area& area = area_at(areas, place, bytes);
    if (index * bytes % bytes_in_a_row == 0) text += fmt::format("{}{}:", index > 0 ? "\n" : "", place.text());
    text += ' ' + element_text(read_word(area.first + (place.address - area.address), type), type, style);
  }
  return text + '\n';
}

}  // namespace tegula::debugger
