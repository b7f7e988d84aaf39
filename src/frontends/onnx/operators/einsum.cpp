// Einsum, as products of two operands at a time, from left to right.

#include <algorithm>
#include <cctype>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

// A tensor with a letter for each axis. The axes of an ellipsis have digits, which count down to '0'.
struct Term {
  Tensor tensor;
  std::string labels;

  Dims extents(std::string_view chosen) const {
    Dims dims;
    for (const char label : chosen) dims.push_back(tensor.shape()[labels.find(label)]);
    return dims;
  }
  Tensor arranged(std::string_view order) const {
    Integers axes;
    for (const char label : order) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return tensor.transpose(axes);
  }
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string within(std::string labels, std::string_view others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

std::string without(std::string labels, std::string_view others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

std::string spelled_out(std::string labels, size_t hidden_axes) {
  std::string digits;
  while (digits.size() < hidden_axes) digits.insert(digits.begin(), static_cast<char>('0' + digits.size()));
  const size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  expect(std::ranges::all_of(labels, [](unsigned char label) { return std::isalpha(label) != 0; }),
         "a term of the equation may hold only letters and one ellipsis");
  return dots != std::string::npos ? labels.insert(dots, digits) : labels;
}

// Takes the diagonal wherever a label is repeated.
Term with_distinct_labels(const Node& node, Term term) {
  for (size_t first = 0; first < term.labels.size();) {
    const size_t second = term.labels.find(term.labels[first], first + 1);
    if (second == std::string::npos) {
      ++first;
      continue;
    }
    const auto axis = static_cast<int64_t>(first);
    const Dim side = node.graph.unify(term.tensor.shape()[first], term.tensor.shape()[second], "extents of a diagonal");
    const Tensor flat = term.tensor.moved(static_cast<int64_t>(second), axis + 1).regrouped(axis, 2, {side * side});
    term = {flat.gather(node.iota(side) * node.index(side + 1), axis), term.labels.erase(second, 1)};
  }
  return term;
}

Term summed(const Term& term, std::string_view needed) {
  Integers axes;
  for (const char label : without(term.labels, needed)) axes.push_back(static_cast<int64_t>(term.labels.find(label)));
  return {term.tensor.reduce(Reduction::sum, axes, false), within(term.labels, needed)};
}

Term multiplied(const Node& node, const Term& first, const Term& second, const std::string& needed) {
  const Term a = summed(first, needed + second.labels), b = summed(second, needed + first.labels);
  const std::string shared = within(a.labels, b.labels), batch = within(shared, needed),
                    inner = without(shared, needed);
  const std::string rows = without(a.labels, shared), columns = without(b.labels, shared);
  const Dims depth = node.graph.broadcast_shapes(a.extents(inner), b.extents(inner));
  // [batch..., its own axes as one, the summed axes as one]
  const auto matrices = [&](const Term& term, const std::string& own) {
    Dims whole = term.extents(batch + own), shape = term.extents(batch);
    whole.insert(whole.end(), depth.begin(), depth.end());
    shape.insert(shape.end(), {graph::product(term.extents(own)), graph::product(depth)});
    return term.arranged(batch + own + inner).broadcast(whole).reshape(shape);
  };
  const Tensor left = matrices(a, rows), right = matrices(b, columns).moved(-1, -2);
  Dims extents = a.extents(rows);
  std::ranges::copy(b.extents(columns), std::back_inserter(extents));
  return {(inner.empty() ? left * right : matmul(left, right)).regrouped(-2, 2, extents), batch + rows + columns};
}

}  // namespace

Results Einsum(Node& node) {
  const std::string equation = without(node.attribute<std::string>("equation"), " ");
  const size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",", all;
  std::vector<Term> terms;
  size_t hidden_axes = 0;
  expect(std::ranges::count(rest, ',') == std::ssize(node.inputs()), "the equation must have a term for each input");
  for (const Tensor& input : node.inputs()) {
    const std::string written = rest.substr(0, rest.find(','));
    rest.erase(0, written.size() + 1);
    const size_t hidden = input.rank() - std::min(spelled_out(written, 0).size(), input.rank());
    const std::string labels = spelled_out(written, hidden);
    expect(labels.size() == input.rank(), "the term '{}' does not fit an input of rank {}", written, input.rank());
    hidden_axes = std::max(hidden_axes, hidden);
    all += labels;
    terms.push_back(with_distinct_labels(node, {input, labels}));
  }

  // Unless the result is stated, it has the letters that occur once, in order.
  std::string once = all;
  std::erase_if(once, [&](char label) { return label <= '9' || std::ranges::count(all, label) > 1; });
  std::ranges::sort(once);
  const std::string wanted =
      spelled_out(arrow != std::string::npos ? equation.substr(arrow + 2) : "..." + once, hidden_axes);
  for (const char label : wanted)
    expect(has(all, label) && std::ranges::count(wanted, label) == 1, "the result cannot have the label '{}'", label);

  Term result = terms.front();
  for (size_t index = 1; index < terms.size(); ++index) {
    std::string needed = wanted;
    for (const Term& later : std::span(terms).subspan(index + 1)) needed += later.labels;
    result = multiplied(node, result, terms[index], needed);
  }
  return summed(result, wanted).arranged(wanted);
}

}  // namespace tegula::onnx::operators
