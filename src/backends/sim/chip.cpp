// Finds a device's file, and tells kernels what they may know of it.

#include "backends/sim/chip.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.hpp"

namespace tegula::sim {
namespace {

struct Shipped {
  std::string_view name;
  std::string_view text;
};

// The build makes a row of each file in devices/.
constexpr Shipped shipped[] = {
#include "shipped_chips.inc"
};

constexpr std::streamsize most_file_bytes = 64 << 10;

std::string read_device_file(const std::string& path) {
  std::ifstream stream(path, std::ios::binary);
  std::string text(most_file_bytes + 1, '\0');
  stream.read(text.data(), std::ssize(text));
  if (stream.gcount() > most_file_bytes)
    fail(ErrorKind::file, "{}: a device file has at most {} KiB", path, most_file_bytes >> 10);
  if (!stream.eof()) fail(ErrorKind::file, "{}: cannot read the device file: {}", path, std::strerror(errno));
  text.resize(static_cast<size_t>(stream.gcount()));
  return text;
}

}  // namespace

Chip load_chip(const std::string& name) {
  const auto* const found = std::ranges::find(shipped, name, &Shipped::name);
  const bool is_path = name.find_first_of("/.") != std::string::npos;
  if (!is_path && found == std::end(shipped))
    fail(ErrorKind::device, "unknown device \"sim:{}\"; the simulated devices are sim:{} and sim:path/to/file.toml",
         name, fmt::join(shipped_chips(), ", sim:"));
  Chip chip = is_path ? parse_chip(read_device_file(name), name) : parse_chip(std::string(found->text), name + ".toml");
  chip.name = "sim:" + name;
  return chip;
}

std::vector<std::string> shipped_chips() {
  std::vector<std::string> names;
  for (const Shipped& row : shipped) names.emplace_back(row.name);
  return names;
}

Target Chip::target() const {
  Target made{.kind = DeviceKind::sim,
              .lanes = static_cast<int>(vector.bytes_per_cycle / 4),
              .cores_per_cluster = cores_per_cluster,
              .alignment = alignment,
              .mma_rows = matrix.rows,
              .mma_columns = matrix.columns,
              .clusters = clusters};
  std::ranges::transform(memories, made.capacities.begin(), &Memory::bytes);
  for (size_t type = 0; type < matrix.multiply_adds.size(); ++type)
    if (matrix.multiply_adds[type] > 0) made.matrix_types |= 1U << type;
  if (made.matrix_types == 0) made.mma_columns = made.lanes;
  return made;
}

}  // namespace tegula::sim
