#include "classes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <span>

#include "file_kinds.hpp"
#include "io.hpp"
#include "json.hpp"
#include "tegula/error.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

constexpr std::size_t max_label_bytes = 1 << 26;

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::string& line = lines.emplace_back(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  }
  while (!lines.empty() && lines.back().find_first_not_of(" \t") == std::string::npos) lines.pop_back();
  return lines;
}

// A brace alone may be the first label of a vocabulary, so the quote of a key must follow it.
bool is_meant_as_json(const std::string& path, std::string_view text) {
  std::string opening;
  for (std::size_t at = 0; at < text.size() && opening.size() < 2; ++at)
    if (std::isspace(static_cast<unsigned char>(text[at])) == 0) opening += text[at];
  return path.ends_with(".json") || opening == "{\"";
}

std::vector<std::string> labels_in(const nlohmann::json& config, const InputFile& file) {
  const auto labels = config.find("id2label");
  if (labels == config.end()) file.reject("expected a label on each line, or JSON that has 'id2label'");
  std::vector<std::string> names;
  while (names.size() < labels->size()) {
    const auto name = labels->find(std::to_string(names.size()));
    if (name == labels->end() || !name->is_string())
      file.reject(fmt::format("'id2label' has no label for class {}", names.size()));
    names.push_back(*name);
  }
  return names;
}

// Many a model ends in a softmax of its own. The slack is for one in 16 bits.
bool are_probabilities(std::span<const Wide> row) {
  return std::ranges::all_of(row, [](Wide score) { return score >= 0; }) &&
         std::abs(std::accumulate(row.begin(), row.end(), Wide{0}) - 1) < 0.01;
}

std::string top_of_row(std::span<const Wide> row, std::size_t count, bool needs_softmax, const Labels& labels) {
  std::vector<std::size_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](std::size_t at) {
    return std::tuple(std::isnan(row[at]), std::isnan(row[at]) ? 0 : -row[at], at);
  };
  std::ranges::partial_sort(order, order.begin() + static_cast<std::ptrdiff_t>(count), {}, rank);
  Wide total = 0;
  for (const Wide score : row) total += std::exp(score - row[order[0]]);
  std::string text;
  for (const std::size_t at : std::span(order).first(count)) {
    text += fmt::format("\n  {:>6}", at);
    if (needs_softmax) text += fmt::format("  {:>10.5g}", static_cast<double>(row[at]));
    const Wide probability = needs_softmax ? std::exp(row[at] - row[order[0]]) / total : row[at];
    text += fmt::format("  {:>6.2f}%", static_cast<double>(100 * probability));
    if (!labels.path.empty()) text += "  " + labels.names[at];
  }
  return text;
}

}  // namespace

Labels read_labels(const std::string& path) {
  if (path.empty()) return {};
  InputFile file(path);
  std::string text = file.read(max_label_bytes);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) file.reject("the text is UTF-16; save it as UTF-8");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (const std::string_view kind = foreign_kind(text); !kind.empty())
    file.reject(fmt::format("expected labels, found {}", kind));
  if (text.size() == max_label_bytes || text.find('\0') != text.npos)
    file.reject("expected labels, as text of less than 64 MB");
  try {
    const auto config = nlohmann::json::parse(text);
    if (config.is_structured()) return {path, labels_in(config, file)};
  } catch (const nlohmann::json::exception& error) {
    // The library's message starts with the name of its exception, in brackets.
    const std::string_view message = error.what();
    if (is_meant_as_json(path, text))
      file.reject(fmt::format("the JSON is not valid: {}", message.substr(message.find(' ') + 1)));
  }
  return {path, lines_of(text)};
}

std::string top_classes(const std::string& name, const Buffer& scores, int count, const Labels& labels) {
  // A convolutional head leaves axes of 1 after the classes. A matrix of one column has one class.
  Shape shape = scores.shape();
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  if (shape.empty() || scores.size() == 0 || scores.dtype() == boolean)
    throw Error(ErrorKind::argument,
                fmt::format("--top needs scores, but the output '{}' is {}", name, type_text(scores)));
  const auto classes = static_cast<std::size_t>(shape.back());
  if (!labels.path.empty() && labels.names.size() != classes)
    throw Error(
        ErrorKind::argument,
        fmt::format("{} has {} labels, but the output '{}' has {} classes{}", labels.path, labels.names.size(), name,
                    classes, classes == labels.names.size() + 1 ? "; is the model's first a background class?" : ""));

  const std::vector<Wide> values = wide_values(scores);
  std::vector<std::span<const Wide>> rows;
  for (std::size_t at = 0; at < values.size(); at += classes) rows.emplace_back(&values[at], classes);
  const bool needs_softmax = !std::ranges::all_of(rows, are_probabilities);
  const std::size_t shown = std::min<std::size_t>(count, classes);
  std::string text;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    text += fmt::format("{}Top {} of {}{}: class, {}", row == 0 ? "" : "\n", shown, name,
                        rows.size() == 1 ? "" : fmt::format(", row {}", row),
                        needs_softmax ? "score, softmax" : "probability");
    text += top_of_row(rows[row], shown, needs_softmax, labels);
  }
  return text;
}

}  // namespace tegula::cli
