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
double tolerance(DType type) { return type == bf16 ? 5e-2 : type == f16 ? 1e-2 : 1e-4; }

// Runs the reference, and judges values by it. A quantised value may round either way, and later layers would magnify
// that. So the reference computes each one, but goes on from the model's.
class Judge {
 public:
  Judge(const Arguments& arguments, const Tensors& inputs) : arguments_(arguments), inputs_(inputs) {
    for (const FileNode& node : detail::list_nodes(arguments.file))
      if (!node.quantised.empty()) quantised_names_.push_back(node.quantised);
    if (!quantised_names_.empty())
      quantised_ = detail::compute(arguments.file, arguments.options, inputs, quantised_names_);
  }

  const Tensors& quantised() const { return quantised_; }
  const detail::Reference& reference() const { return reference_; }

  // TEGULA_VISIBLE_DEVICES limits where the user's work runs, not what checks it.
  void compute(Names values) {
    constexpr const char* variable = "TEGULA_VISIBLE_DEVICES";
    const char* const setting = std::getenv(variable);
    const std::string visible = setting != nullptr ? setting : "";
    unsetenv(variable);
    ModelOptions options = arguments_.options;
    options.device = arguments_.reference_device.empty() ? reference_.device : arguments_.reference_device;
    values.insert(values.end(), quantised_names_.begin(), quantised_names_.end());
    reference_ = detail::compute_reference(arguments_.file, options, inputs_, values, quantised_);
    if (!visible.empty()) setenv(variable, visible.c_str(), 1);
  }

  // Empty if the value is close enough.
  std::string excess(const std::string& name, const Buffer& actual) const {
    const Buffer& expected = reference_.values.at(name);
    const bool is_float = is_floating(actual.dtype());
    if (!is_float && quantised_.contains(name) && actual.shape() == expected.shape()) {
      const std::vector<Wide> ours = wide_values(actual), theirs = wide_values(expected);
      Wide steps = 0;
      for (std::size_t at = 0; at < ours.size(); ++at) steps = std::max(steps, std::abs(ours[at] - theirs[at]));
      return steps > 1 ? fmt::format("by {} steps, where 1 is allowed", static_cast<double>(steps)) : "";
    }
    const double error = difference(actual, expected);
    const double allowed = is_float ? std::max(tolerance(actual.dtype()), tolerance(reference_.coarsest)) : 0;
    return error > allowed ? fmt::format("by {:.3g}, where {} is allowed", error, allowed) : "";
  }

 private:
  const Arguments& arguments_;
  const Tensors& inputs_;
  Names quantised_names_;
  Tensors quantised_;
  detail::Reference reference_;
};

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
  Search(const Arguments& arguments, Judge& judge, const Tensors& inputs, Names wrong)
      : arguments_(arguments),
        judge_(judge),
        inputs_(inputs),
        wrong_(std::move(wrong)),
        nodes_(ancestors(detail::list_nodes(arguments.file), wrong_)) {
    for (const FileNode& node : nodes_) all_.insert(all_.end(), node.outputs.begin(), node.outputs.end());
    if (!all_.empty()) judge.compute(all_);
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
        const std::string how = actual.contains(name) ? judge_.excess(name, actual.at(name)) : "";
        if (!how.empty()) return fmt::format("'{}', made by {}: {}", name, node.label, how);
      }
    return std::nullopt;
  }

  const Arguments& arguments_;
  const Judge& judge_;
  const Tensors& inputs_;
  Names wrong_;
  std::vector<FileNode> nodes_;
  Names all_;
};

}  // namespace

std::string verify(const Arguments& arguments, const Tensors& inputs, const Tensors& outputs) {
  note("Running the unfused graph");
  Judge judge(arguments, inputs);
  Names names;
  for (const auto& [name, output] : outputs) names.push_back(name);
  judge.compute(names);
  const std::string device = judge.reference().device;

  std::string faults;
  Names wrong;
  double greatest = 0;
  Tensors checked = outputs;
  checked.insert(judge.quantised().begin(), judge.quantised().end());
  for (const auto& [name, value] : checked) {
    if (outputs.contains(name)) greatest = std::max(greatest, difference(value, judge.reference().values.at(name)));
    const std::string how = judge.excess(name, value);
    if (how.empty()) continue;
    faults += fmt::format("\n  {}: {}", name, how);
    wrong.push_back(name);
  }
  if (wrong.empty()) return fmt::format("Verified: within {:.3g} of the unfused graph on {}", greatest, device);
  note("Looking for the first value that differs");
  throw Error(ErrorKind::fault, fmt::format("outputs differ from those of the unfused graph on {}:{}\n{}", device,
                                            faults, Search(arguments, judge, inputs, wrong).report()));
}

}  // namespace tegula::cli
