#include "aot/interface.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"

namespace tegula::aot {
namespace {

std::string text_of(const ExtentRange& extent) {
  return extent.is_argument ? fmt::format("{}..{}", extent.least, extent.greatest) : std::to_string(extent.least);
}

std::string text_of(const Extent& extent) { return extent.value < 0 ? extent.name : std::to_string(extent.value); }

template <class Each>
std::string text_of(const std::vector<Each>& shape) {
  std::vector<std::string> words;
  for (const Each& extent : shape) words.push_back(text_of(extent));
  return fmt::format("[{}]", fmt::join(words, ", "));
}

void learn(const TensorInfo& tensor, const std::vector<ExtentRange>& shape, GivenExtents& given) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::argument, "'{}' is {}, so it cannot have the shape {}{}", tensor.name, text_of(tensor.shape),
         text_of(shape), reason);
  };
  if (shape.size() != tensor.shape.size()) refuse("");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Extent& declared = tensor.shape[axis];
    const ExtentRange& asked = shape[axis];
    if (asked.least < 0 || asked.least > asked.greatest || asked.greatest > Dim::symbol_limit)
      refuse(": an extent lies between 0 and 2^48, and a range goes upwards");
    if (declared.value >= 0) {
      if (asked.least != declared.value || asked.greatest != declared.value) refuse("");
    } else if (const ExtentRange& first = given.try_emplace(declared.name, asked).first->second;
               text_of(first) != text_of(asked)) {
      refuse(fmt::format(": {} was already given as {}", declared.name, text_of(first)));
    }
  }
}

}  // namespace

GivenExtents apply_shapes(std::vector<TensorInfo>& tensors, const LibraryOptions& options) {
  std::vector<std::string> names;
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
  for (const auto& [name, shape] : options.shapes)
    if (std::ranges::count(names, name) == 0)
      fail(ErrorKind::argument, "a shape is given for '{}', which is not one of [{}]", name, fmt::join(names, ", "));

  GivenExtents given;
  for (TensorInfo& tensor : tensors) {
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
      if (std::string& name = tensor.shape[axis].name; name.empty() || name == "?")
        name = fmt::format("{}[{}]", tensor.name, axis);
    if (options.shapes.contains(tensor.name)) learn(tensor, options.shapes.at(tensor.name), given);
  }
  for (TensorInfo& tensor : tensors)
    for (Extent& extent : tensor.shape)
      if (extent.value < 0 && given.contains(extent.name) && !given.at(extent.name).is_argument)
        extent = given.at(extent.name).least;
  return given;
}

std::vector<Range> ranges_of(const Interface& interface, const GivenExtents& given) {
  std::vector<Range> ranges;
  for (const std::string& name : interface.symbols) {
    if (const auto found = given.find(name); found != given.end()) {
      ranges.push_back({found->second.least, found->second.greatest});
      continue;
    }
    const Dim symbol = Dim::symbol(ranges.size(), name);
    const auto& tensor = *std::ranges::find_if(
        interface.parameters, [&](const Interface::Parameter& each) { return std::ranges::count(each.shape, symbol); });
    std::vector<std::string> example;
    for (const Dim& extent : tensor.shape) example.push_back(extent.is_constant() ? extent.text() : "1..8");
    fail(ErrorKind::argument, "'{}' is {}, and {} needs a value or a range: give its shape, as in --shape {}={}",
         tensor.name, graph::dims_text(tensor.shape), name, tensor.name, fmt::join(example, "x"));
  }
  return ranges;
}

}  // namespace tegula::aot
