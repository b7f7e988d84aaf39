// tegula/reports.hpp: checks, prints and dumps.

#include "tegula/reports.hpp"

#include <algorithm>
#include <cctype>

#include "base/format.hpp"
#include "base/settings.hpp"
#include "lang/operands.hpp"

namespace tegula {

using namespace lang;
using ir::Opcode;
using ir::Purpose;

namespace {

constexpr size_t longest_dump_name = 100;

void report(Opcode code, ir::Values operands, Shape attributes, std::string_view text, Location location) {
  attributes.insert(attributes.begin(), Tracer::current(location).unit().sites++);
  emit({code, std::move(operands), std::move(attributes), {}, std::string(text)}, location);
}

void tell_host(Purpose purpose, const detail::Format& format, const Operands& values) {
  ir::Values operands;
  std::vector<TileValue> samples;
  for (const Operand& value : values) samples.push_back({operands.emplace_back(value_of(value))->dtype()});
  format_tiles(format.text, samples, format.where);
  report(Opcode::print, operands, {static_cast<int64_t>(purpose)}, format.text, format.where);
  if (purpose == Purpose::line) return;
  // The host has the message by now, unless a GPU had no room for it.
  report(Opcode::check, {literal_value(detail::number(false), boolean, {}, format.where)}, {}, format.text,
         format.where);
}

// A bad name is refused with or without the variable.
bool is_dumped(std::string_view name, Location location) {
  const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) || letter == '_' || letter == '-'; };
  if (name.empty() || name.size() > longest_dump_name || !std::ranges::all_of(name, is_plain))
    fail(ErrorKind::trace, location, "dump needs a name of 1 to {} letters, digits, _ and -, got \"{}\"",
         longest_dump_name, name);
  return !dump_folder().empty();
}

}  // namespace

void detail::print(Format format, const Operands& values) { tell_host(Purpose::line, format, values); }
void detail::abort(Format why, const Operands& values) { tell_host(Purpose::abort, why, values); }

void exit(Operand status) {
  if (const ir::Type& type = value_of(status)->type; !type.is_scalar() || !is_integer(type.dtype))
    fail(ErrorKind::trace, location_of(status), "exit needs an integer scalar, got {}", type);
  tell_host(Purpose::exit, {"a task exited", Internals::where(status)}, {status});
}

void require(Operand condition, std::string_view why) {
  const Location location = location_of(condition);
  const Tracer& tracer = Tracer::current(location);
  if (tracer.inside(RegionKind::branch) || !tracer.traces_kernel())
    fail(ErrorKind::trace, location,
         "require is checked at submit, so it cannot stand in a branch or a function: use tg::check");
  report(Opcode::require, {mask_of(condition, "require")}, {}, why, location);
}

void check(Operand condition, std::string_view why) {
  report(Opcode::check, {mask_of(condition, "check")}, {}, why, location_of(condition));
}

void detail::check(Operand condition, Format why, const Operands& values) {
  ir::Value* holds = mask_of(condition, "check");
  while (!holds->type.is_scalar()) holds = emit({Opcode::reduce_min, {holds}, {0}}, why.where);
  Tracer& tracer = Tracer::current(why.where);
  tracer.open(RegionKind::branch, {Opcode::branch, {emit({Opcode::bit_not, {holds}}, why.where)}}, 0, why.where);
  tracer.trace_region([&] { tell_host(Purpose::check, why, values); });
  tracer.close();
}

void dump(std::string_view name, Operand tile) {
  if (is_dumped(name, location_of(tile)))
    report(Opcode::print, {value_of(tile)}, {static_cast<int64_t>(Purpose::dump)}, name, location_of(tile));
}

void dump(std::string_view name, const View& view, detail::Where where) {
  if (!is_dumped(name, where)) return;
  Shape shape;
  for (int axis = 0; axis < view.rank(); ++axis) shape.push_back(view.pin(axis, where));
  if (element_count(shape) == 0) return;
  if (Tracer::current(where).unit().target.kind != DeviceKind::sim)
    return dump(name, Operand(load(view, Operands(Shape(shape.size()), where), shape, where), where));
  // A load would take modelled time and room, and the checker would judge it.
  shape.insert(shape.begin(), static_cast<int64_t>(Purpose::dump));
  report(Opcode::print, {value_of(view, where)}, shape, name, where);
}

}  // namespace tegula
