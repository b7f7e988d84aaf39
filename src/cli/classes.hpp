#pragma once

// --top and --labels

#include <string>
#include <vector>

#include "tegula/buffer.hpp"

namespace tegula::cli {

struct Labels {
  std::string path;  // empty if there are none
  std::vector<std::string> names;
};

// One on each line, or the `id2label` of a Hugging Face config.json.
Labels read_labels(const std::string& path);

// The `count` greatest scores of each row, as lines of text.
std::string top_classes(const std::string& name, const Buffer& scores, int count, const Labels& labels);

}  // namespace tegula::cli
