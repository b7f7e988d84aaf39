#include "api/ports.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/shape.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::api {
namespace {

using graph::Port;

std::string type_text(const Port& port) { return fmt::format("{}{}", port.dtype, graph::dims_text(port.shape)); }

void refuse_unknown_names(std::string_view role, const auto& given, const std::vector<Port>& ports) {
  for (const auto& [name, value] : given)
    if (std::ranges::find(ports, name, &Port::name) == ports.end()) refuse_name(role, name, "unknown", ports);
}

Shape initial_symbols(const graph::Plan& plan, const Shape& given) {
  if (given.empty()) return Shape(plan.symbols.size(), unbound);
  const auto is_in_range = [](int64_t value) { return value >= 0 && value <= graph::Dim::symbol_limit; };
  if (given.size() != plan.symbols.size() || !std::ranges::all_of(given, is_in_range))
    fail(ErrorKind::argument, "{} cannot be the values of {} symbols", shape_text(given), plan.symbols.size());
  return given;
}

// Learns the symbols of one input from its shape.
void bind_extents(const graph::Plan& plan, const Port& input, const Shape& shape, Shape& symbols) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::argument, "the input '{}' must be {}, got the shape {}{}", input.name, type_text(input),
         shape_text(shape), reason);
  };
  if (shape.size() != input.shape.size()) refuse("");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const graph::Dim& extent = input.shape[axis];
    const std::optional<size_t> symbol = extent.symbol_index();
    if (!symbol) {
      if (extent != shape[axis]) refuse("");
    } else if (shape[axis] < 0 || shape[axis] > graph::Dim::symbol_limit) {
      refuse(", which is out of range");
    } else if (symbols[*symbol] == unbound) {
      symbols[*symbol] = shape[axis];
    } else if (symbols[*symbol] != shape[axis]) {
      const auto first =
          std::ranges::find_if(plan.inputs, [&](const Port& port) { return std::ranges::count(port.shape, extent); });
      refuse(fmt::format(", but {} is {} in the input '{}'", extent.text(), symbols[*symbol], first->name));
    }
  }
}

}  // namespace

void refuse_name(std::string_view role, const std::string& name, std::string_view problem,
                 const std::vector<Port>& ports) {
  std::string expected;
  for (const Port& port : ports)
    expected += fmt::format("{}'{}' {}", expected.empty() ? "" : ", ", port.name, type_text(port));
  fail(ErrorKind::argument, "the {} '{}' is {}; the {}s are: {}", role, name, problem, role,
       ports.empty() ? "none" : expected);
}

void check_buffer(std::string_view role, const Buffer& buffer, const std::vector<Port>& ports, size_t index,
                  bool checks_type) {
  const Port& port = ports[index];
  if (detail::Internals::state(buffer) == nullptr) refuse_name(role, port.name, "a Buffer that was moved from", ports);
  if (checks_type && buffer.dtype() != port.dtype)
    fail(ErrorKind::argument, "the {} '{}' must be {}, got {}{}", role, port.name, type_text(port), buffer.dtype(),
         shape_text(buffer.shape()));
}

std::vector<Buffer> match(std::string_view role, const Tensors& given, const std::vector<Port>& ports,
                          bool checks_types) {
  std::vector<Buffer> buffers;
  buffers.reserve(ports.size());
  if (given.size() > ports.size()) refuse_unknown_names(role, given, ports);
  for (const Port& port : ports) {
    const auto found = given.find(port.name);
    if (found == given.end()) {
      refuse_unknown_names(role, given, ports);
      refuse_name(role, port.name, "missing", ports);
    }
    check_buffer(role, found->second, ports, buffers.size(), checks_types);
    buffers.push_back(found->second);
  }
  return buffers;
}

Shape symbols_of(const graph::Plan& plan, std::span<const Buffer> inputs, const Shape& given) {
  Shape symbols = initial_symbols(plan, given);
  for (size_t index = 0; index < inputs.size(); ++index)
    bind_extents(plan, plan.inputs[index], inputs[index].shape(), symbols);
  return symbols;
}

void check_shapes(const graph::Plan& plan, std::span<const Buffer> inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    Shape symbols(plan.symbols.size(), unbound);
    bind_extents(plan, plan.inputs[index], inputs[index].shape(), symbols);
  }
}

Shape symbols_of(const graph::Plan& plan, const std::map<std::string, Shape>& shapes, const Shape& given) {
  refuse_unknown_names("input", shapes, plan.inputs);
  Shape symbols = initial_symbols(plan, given);
  for (const Port& input : plan.inputs)
    if (shapes.contains(input.name)) bind_extents(plan, input, shapes.at(input.name), symbols);
  return symbols;
}

graph::Ranges ranges_of(const graph::Plan& plan, const std::map<std::string, std::vector<ExtentRange>>& shapes) {
  std::map<std::string, Shape> lows, highs;
  for (const auto& [name, shape] : shapes) {
    std::ranges::transform(shape, std::back_inserter(lows[name]), &ExtentRange::least);
    std::ranges::transform(shape, std::back_inserter(highs[name]), &ExtentRange::greatest);
    if (!std::ranges::equal(lows[name], highs[name], std::less_equal()))
      fail(ErrorKind::argument, "the ranges of '{}' must go upwards, got {} to {}", name, shape_text(lows[name]),
           shape_text(highs[name]));
  }
  const Shape least = symbols_of(plan, lows), greatest = symbols_of(plan, highs);
  for (const Port& input : plan.inputs)
    for (const graph::Dim& extent : input.shape)
      if (const std::optional<size_t> symbol = extent.symbol_index(); symbol && least[*symbol] == unbound)
        fail(ErrorKind::argument, "'{}' is {}, and {} needs a value or a range", input.name, type_text(input),
             extent.text());
  graph::Ranges ranges;
  for (size_t symbol = 0; symbol < least.size(); ++symbol) ranges.push_back({least[symbol], greatest[symbol]});
  return ranges;
}

void check_type(const std::string& name, const Buffer& output, DType type) {
  if (output.dtype() != type)
    fail(ErrorKind::argument, "the output '{}' must be {}, got {}", name, type, output.dtype());
}

void check_shape(const std::string& name, const Buffer& output, const Shape& shape) {
  if (output.shape() != shape)
    fail(ErrorKind::argument, "for these inputs the output '{}' must have the shape {}, got {}", name,
         shape_text(shape), shape_text(output.shape()));
}

void check_writable(const std::string& name, const Buffer& output) {
  if (!runtime::state_of(output).writable)
    fail(ErrorKind::argument, "the output '{}' is read-only: it is packed, or wraps const memory", name);
}

}  // namespace tegula::api
