#pragma once

// Expressions in the C that CUDA and OpenCL share.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::gpu {

using Text = std::string;
using Texts = std::vector<Text>;

// These leave out what changes nothing. An empty condition is true.
Text plus(const Text& a, const Text& b);
Text times(const Text& a, const Text& b);
Text times(const Text& a, std::int64_t b);
Text both(const Text& a, const Text& b);
std::optional<std::int64_t> known(const Text& text);

// Whether the code has this identifier, as a whole word.
bool names(std::string_view code, std::string_view identifier);

}  // namespace tegula::gpu
