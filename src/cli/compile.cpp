// tegula compile and tegula prepare, which both work on ranges of shapes.

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "commands.hpp"
#include "io.hpp"
#include "tegula/error.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

using ShapeRanges = std::map<std::string, std::vector<ExtentRange>>;

std::optional<ExtentRange> parse_range(std::string_view text) {
  const auto number = [](std::string_view digits) {
    const std::optional<Shape> one = parse_extents(digits, 'x');
    return one && !one->empty() ? std::optional(one->front()) : std::nullopt;
  };
  const std::size_t dots = text.find("..");
  const std::optional<std::int64_t> least = number(text.substr(0, dots));
  if (dots == std::string_view::npos) return least;
  const std::optional<std::int64_t> greatest = number(text.substr(dots + 2));
  return least && greatest && least <= greatest ? std::optional(ExtentRange(*least, *greatest)) : std::nullopt;
}

// A name may hold '=', and a shape cannot.
void add_shape(ShapeRanges& shapes, const std::string& assignment) {
  const auto refuse = [&] {
    throw UsageError(fmt::format("--shape takes NAME=1x128, or ranges as in NAME=1x1..256, got '{}'", assignment));
  };
  const std::size_t equals = assignment.rfind('=');
  if (equals == std::string::npos) refuse();
  const auto [entry, is_new] = shapes.try_emplace(assignment.substr(0, equals));
  if (!is_new) throw UsageError(fmt::format("--shape is given twice for '{}'", entry->first));
  const std::string_view text = std::string_view(assignment).substr(equals + 1);
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find('x', start), text.size());
    const std::optional<ExtentRange> extent = parse_range(text.substr(start, end - start));
    if (!extent) refuse();
    entry->second.push_back(*extent);
    start = end + 1;
  }
}

}  // namespace

void compile(const Arguments& arguments) {
  LibraryOptions options = arguments.library;
  try {
    detail::check_library_name(options.name);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  for (const std::string& assignment : arguments.shapes) add_shape(options.shapes, assignment);
  compile_library(arguments.file, options, arguments.options);
  const std::filesystem::path folder = options.folder;
  say("Wrote {} and {}", (folder / ("lib" + options.name + ".a")).string(), (folder / (options.name + ".h")).string());
}

void prepare(const Arguments& arguments) {
  ShapeRanges shapes;
  for (const std::string& assignment : arguments.shapes) add_shape(shapes, assignment);
  const Model model(arguments.file, arguments.options);
  model.prepare(shapes);
  const DeviceStatistics counts = model.device().statistics();
  say("Compiled {} kernels for {}, and found {} in the kernel cache", counts.kernels_compiled, model.device().name(),
      counts.kernels_loaded);
}

}  // namespace tegula::cli
