#include "inputs.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "file_kinds.hpp"
#include "image.hpp"
#include "image_input.hpp"
#include "io.hpp"
#include "npy.hpp"
#include "tegula/error.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

// Both a name and a value may hold '=', so the model's own names say where to split: the longest that fits.
std::map<std::string, std::string> values_by_name(const Model& model, const std::vector<std::string>& assignments,
                                                  std::string_view option, std::string_view form) {
  std::vector<std::string> names;
  for (const TensorInfo& input : model.inputs()) names.push_back(input.name);
  std::map<std::string, std::string> values;
  for (const std::string& assignment : assignments) {
    if (assignment.find('=') == std::string::npos)
      throw UsageError(fmt::format("{} takes {}, got '{}'", option, form, assignment));
    std::string name;
    for (const std::string& candidate : names)
      if (candidate.size() > name.size() && assignment.starts_with(candidate + '=')) name = candidate;
    if (name.empty())
      throw Error(ErrorKind::argument, fmt::format("{} {}: the model has no such input; its inputs are [{}]", option,
                                                   assignment, fmt::join(names, ", ")));
    if (!values.emplace(name, assignment.substr(name.size() + 1)).second)
      throw UsageError(fmt::format("{} is given twice for '{}'", option, name));
  }
  return values;
}

// 0 and 1 are valid both as token ids and as token types. A mask keeps everything.
Buffer random_buffer(const TensorInfo& input, const Shape& shape, std::mt19937& generator) {
  const std::optional<std::size_t> bytes = byte_count(input.dtype, shape);
  if (!bytes)
    throw Error(ErrorKind::argument,
                fmt::format("the shape {} of '{}' is too large", fmt::join(shape, "x"), input.name));
  require_memory(*bytes, fmt::format("the input '{}'", input.name));
  const bool is_mask = input.name.find("mask") != std::string::npos;
  return with_type(input.dtype, [&]<class T>(T) {
    std::normal_distribution<float> normal;
    std::vector<T> values(*bytes / sizeof(T));
    std::generate(values.begin(), values.end(), [&] {
      if (is_mask) return T(1);
      if constexpr (std::integral<T>) return static_cast<T>(generator() % 2);
      else return T(normal(generator));
    });
    return Buffer(std::move(values), shape);
  });
}

Buffer read_array_input(InputFile& file, const TensorInfo& input) {
  const std::string start = file.peek(telling_bytes);
  if (const std::string_view kind = foreign_kind(start); !kind.empty())
    file.reject(fmt::format("expected a .npy file or an image, found {}", kind));
  if (!start.starts_with(npy_signature))
    file.reject("expected a NumPy .npy file, a JPEG or PNG image, or an ONNX tensor whose name ends in .pb");
  Buffer array = read_npy(file);
  if (array.dtype() == input.dtype) return array;
  Buffer result = converted(array, input.dtype, fmt::format("{}, for the input '{}'", file.path(), input.name));
  note("{}: converted from {} to {}, the type of the input '{}'", file.path(), name_of(array.dtype()),
       name_of(input.dtype), input.name);
  return result;
}

}  // namespace

Tensors read_inputs(const Model& model, const Arguments& arguments) {
  const Shapes shapes = parse_shapes(model, arguments.shapes);
  const bool normalise = !arguments.normalisation.empty();
  bool has_image = false;
  const auto read = [&](const std::string& path, TensorInfo input) {
    if (path.empty()) throw UsageError(fmt::format("--input takes NAME=FILE, got no file for '{}'", input.name));
    if (path.ends_with(".pb")) return detail::read_tensor_file(path);
    InputFile file(path);
    if (!is_image(file.peek(telling_bytes))) return read_array_input(file, input);
    has_image = true;
    if (const auto asked = shapes.find(input.name); asked != shapes.end())
      input.shape.assign(asked->second.begin(), asked->second.end());
    return read_image_input(file, input, normalise);
  };

  Tensors inputs;
  for (const auto& [name, path] : values_by_name(model, arguments.inputs, "--input", "NAME=FILE")) {
    const Buffer buffer = read(path, *std::ranges::find(model.inputs(), name, &TensorInfo::name));
    if (const auto asked = shapes.find(name); asked != shapes.end() && asked->second != buffer.shape())
      throw Error(ErrorKind::argument, fmt::format("--shape gives '{}' the shape [{}], but its file holds {}", name,
                                                   fmt::join(asked->second, ", "), type_text(buffer)));
    inputs.emplace(name, buffer);
  }
  if (normalise && !has_image) throw UsageError("--normalize applies to images, but no input is a JPEG or PNG file");
  return inputs;
}

Shapes parse_shapes(const Model& model, const std::vector<std::string>& assignments) {
  Shapes shapes;
  for (const auto& [name, text] : values_by_name(model, assignments, "--shape", "NAME=1x128")) {
    const std::optional<Shape> shape = parse_extents(text, 'x');
    if (!shape) throw UsageError(fmt::format("--shape takes extents such as 1x128, got '{}' for '{}'", text, name));
    shapes.emplace(name, *shape);
  }
  return shapes;
}

void add_random_inputs(const Model& model, Shapes shapes, Tensors& inputs) {
  for (const auto& [name, buffer] : inputs) shapes.emplace(name, buffer.shape());

  std::map<std::string, std::int64_t> named_extents;
  for (const TensorInfo& input : model.inputs())
    if (const auto given = shapes.find(input.name); given != shapes.end())
      for (std::size_t axis = 0; axis < std::min(input.shape.size(), given->second.size()); ++axis)
        if (!input.shape[axis].name.empty()) named_extents.emplace(input.shape[axis].name, given->second[axis]);

  std::mt19937 generator;
  for (const TensorInfo& input : model.inputs()) {
    if (inputs.contains(input.name)) continue;
    if (const auto [shape, is_new] = shapes.try_emplace(input.name); is_new) {
      for (const Extent& extent : input.shape) {
        if (extent.value < 0 && named_extents.emplace(extent.name, 1).second)
          note("Taking 1 for the extent '{}' of '{}'; --shape chooses another", extent.name, input.name);
        shape->second.push_back(extent.value < 0 ? named_extents.at(extent.name) : extent.value);
      }
    }
    inputs.emplace(input.name, random_buffer(input, shapes.at(input.name), generator));
  }
}

}  // namespace tegula::cli
