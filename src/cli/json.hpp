#pragma once

#include <nlohmann/json.hpp>

#include "io.hpp"

namespace tegula::cli {

using Json = nlohmann::ordered_json;

// A model's names need not be valid UTF-8.
inline void print_json(const Json& value, bool on_one_line = false) {
  print_verbatim(value.dump(on_one_line ? -1 : 2, ' ', true, Json::error_handler_t::replace) + '\n');
}

}  // namespace tegula::cli
