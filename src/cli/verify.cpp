// tegula run --verify

#include "verify.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>

#include "io.hpp"
#include "tegula/error.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

using detail::FileNode;
using Names = std::vector<std::string>;

// Kernels may add in different orders and contract multiply-adds, so floats agree only closely.
double tolerance(DType type) {
  switch (type) {
    case f16: return 1e-2;
    case bf16: return 5e-2;
    case f32:
    case f64: return 1e-4;
    default: return 0;
  }
}

// Empty if the value is close enough.
std::string excess(const Buffer& actual, const Buffer& expected) {
  const double error = difference(actual, expected);
  const double allowed = tolerance(actual.dtype());
  return error > allowed ? fmt::format("by {:.3g}, where {} is allowed", error, allowed) : "";
}

// TEGULA_VISIBLE_DEVICES limits where the user's work runs, not what checks it.
detail::Reference run_reference(const Arguments& arguments, const std::string& device, const Tensors& inputs,
                                const Names& values) {
  constexpr const char* variable = "TEGULA_VISIBLE_DEVICES";
  const char* const setting = std::getenv(variable);
  const std::string visible = setting != nullptr ? setting : "";
  unsetenv(variable);
  ModelOptions options = arguments.options;
  options.device = device;
  detail::Reference reference = detail::compute_reference(arguments.file, options, inputs, values);
  if (!visible.empty()) setenv(variable, visible.c_str(), 1);
  return reference;
}

// The nodes that these values depend on, in order.
std::vector<FileNode> ancestors(std::vector<FileNode> nodes, const Names& values) {
  std::set<std::string> needed(values.begin(), values.end());
  std::vector<FileNode> kept;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    std::erase_if(node->outputs, [&](const std::string& name) { return !needed.contains(name); });
    if (node->outputs.empty()) continue;
    needed.insert(node->reads.begin(), node->reads.end());
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  return kept;
}

// Finds where the outputs that are wrong first went wrong.
class Search {
 public:
  Search(const Arguments& arguments, const std::string& reference, const Tensors& inputs, Names wrong)
      : arguments_(arguments),
        inputs_(inputs),
        wrong_(std::move(wrong)),
        nodes_(ancestors(detail::list_nodes(arguments.file), wrong_)) {
    for (const FileNode& node : nodes_) all_.insert(all_.end(), node.outputs.begin(), node.outputs.end());
    if (!all_.empty()) expected_ = run_reference(arguments, reference, inputs, all_).values;
  }

  std::string report() const {
    if (const std::optional<std::string> first = first_to_differ(all_))
      return "The first value that differs is " + *first;

    // Storing every value has changed what is fused, and hidden the fault. The graph's first nodes fuse as they did if
    // only what crosses to the rest is stored, so bisect for the shortest such stretch that goes wrong.
    std::optional<std::string> found;
    for (std::size_t right = 0, wrong = nodes_.size() + 1; right + 1 < wrong;) {
      const std::size_t middle = (right + wrong) / 2;
      const std::optional<std::string> first = first_to_differ(crossing(middle));
      (first ? wrong : right) = middle;
      if (first) found = first;
    }
    if (!found) return "No value differs when the model is compiled and run again";
    return "No value differs if all are stored. With the ops before it fused, the first that differs is " + *found;
  }

 private:
  // What the first `count` nodes make for the others, or as outputs.
  Names crossing(std::size_t count) const {
    std::set<std::string> needed(wrong_.begin(), wrong_.end());
    for (std::size_t index = count; index < nodes_.size(); ++index)
      needed.insert(nodes_[index].reads.begin(), nodes_[index].reads.end());
    Names names;
    for (std::size_t index = 0; index < count; ++index)
      for (const std::string& name : nodes_[index].outputs)
        if (needed.contains(name)) names.push_back(name);
    return names;
  }

  std::optional<std::string> first_to_differ(const Names& names) const {
    if (names.empty()) return std::nullopt;
    const Tensors actual = detail::compute(arguments_.file, arguments_.options, inputs_, names);
    for (const FileNode& node : nodes_)
      for (const std::string& name : node.outputs) {
        const std::string how = actual.contains(name) ? excess(actual.at(name), expected_.at(name)) : "";
        if (!how.empty()) return fmt::format("'{}', made by {}: {}", name, node.label, how);
      }
    return std::nullopt;
  }

  const Arguments& arguments_;
  const Tensors& inputs_;
  Names wrong_;
  std::vector<FileNode> nodes_;
  Names all_;
  Tensors expected_;
};

}  // namespace

std::string verify(const Arguments& arguments, const Tensors& inputs, const Tensors& outputs) {
  note("Running the unfused graph");
  const auto [expected, device] = run_reference(arguments, arguments.reference_device, inputs, {});

  std::string faults;
  Names wrong;
  double greatest = 0;
  for (const auto& [name, output] : outputs) {
    greatest = std::max(greatest, difference(output, expected.at(name)));
    const std::string how = excess(output, expected.at(name));
    if (how.empty()) continue;
    faults += fmt::format("\n  {}: {}", name, how);
    wrong.push_back(name);
  }
  if (wrong.empty()) return fmt::format("Verified: within {:.3g} of the unfused graph on {}", greatest, device);
  const std::string& again = arguments.reference_device.empty() ? device : arguments.reference_device;
  note("Looking for the first value that differs");
  throw Error(ErrorKind::fault, fmt::format("outputs differ from those of the unfused graph on {}:{}\n{}", device,
                                            faults, Search(arguments, again, inputs, wrong).report()));
}

}  // namespace tegula::cli
