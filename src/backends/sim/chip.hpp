#pragma once

// A simulated device, as its file describes it. docs/reference/devices.md specifies the format.

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.hpp"
#include "ir/ops.hpp"
#include "tegula/target.hpp"

namespace tegula::sim {

// A modelled time or duration. Cheap ops cost fractions of a cycle.
using Cycles = double;

inline constexpr std::array<std::string_view, 6> space_names = {"global", "chip", "cluster", "core", "weight", "spill"};
inline std::string_view space_name(Space space) { return space_names.at(static_cast<size_t>(space)); }
constexpr bool is_in_dram(Space space) { return space == Space::global || space == Space::spill; }

struct Chip {
  struct Memory {
    int64_t bytes = 0;         // of each instance; 0 if the device has none
    Cycles scalar_cycles = 0;  // to load or store one element
    bool needs_gang = false;   // only of Space::cluster
  };

  struct Rate {
    double bytes_per_cycle = 0;
    Cycles start_cycles = 0;
    Cycles row_cycles = 0;  // for each contiguous run after the first
  };

  // A legal copy.
  struct Route {
    size_t engine = 0;
    Rate rate;
  };

  // To and from the host's memory.
  struct Link {
    Rate pinned;
    Rate pageable;
  };

  struct Dram {
    double bytes_per_cycle = 0;  // all channels together
    int channels = 1;
    int64_t interleave_bytes = 1;    // a buffer moves on to the next channel after so many
    double far_bytes_per_cycle = 0;  // limits one copy through a channel that is not its cluster's own
    Cycles far_cycles = 0;           // is added to any access through such a channel
  };

  // Each core's, for its scalar accesses to DRAM.
  struct Cache {
    int64_t bytes = 0;
    int64_t line_bytes = 0;
    int64_t ways = 0;
    Cycles hit_cycles = 0;
  };

  struct ScalarUnit {
    Cycles index_cycles = 0;  // an op on integers or booleans, a view, a branch or a loop's trip
    Cycles float_cycles = 0;
  };

  struct VectorUnit {
    size_t engine = 0;
    int64_t bytes_per_cycle = 0;
    Cycles start_cycles = 0;
  };

  struct MatrixUnit {
    size_t engine = 0;
    std::array<int64_t, std::size(all_dtypes)> multiply_adds{};  // a cycle, by the operands' type; 0 if not taken
    int rows = 1;  // an mma's extents are rounded up to multiples of these
    int columns = 1;
    Cycles start_cycles = 0;
  };

  std::string name;  // of the Device: "sim:mlu270", "sim:path/to/file.toml"
  std::string description;
  std::string text;  // the whole file, which is all that decides the rest
  int clusters = 1;
  int cores_per_cluster = 1;
  double clock_mhz = 0;
  int alignment = 1;  // bytes, on chip
  Cycles launch_cycles = 0;
  Cycles task_cycles = 0;
  Cycles barrier_cycles = 0;
  std::vector<std::string> engines;  // each core has one of each
  std::array<Memory, space_names.size()> memories;
  std::array<std::array<std::optional<Route>, space_names.size()>, space_names.size()> routes;  // [from][to]
  Rate host_copy;
  std::optional<Link> link;  // without one, transfers take no time
  Dram dram;
  std::optional<Cache> cache;
  ScalarUnit scalar;
  VectorUnit vector;
  MatrixUnit matrix;
  std::vector<double> op_costs;  // by Opcode: how many plain ops an element-wise op costs

  const Memory& memory(Space space) const { return memories.at(static_cast<size_t>(space)); }
  int64_t capacity(Space space) const { return memory(space).bytes; }
  // Empty if the device has no such copy.
  const std::optional<Route>& route(Space from, Space to) const {
    return routes.at(static_cast<size_t>(from)).at(static_cast<size_t>(to));
  }
  bool can_copy(Space from, Space to) const { return route(from, to).has_value(); }
  double milliseconds(Cycles cycles) const { return cycles / (clock_mhz * 1e3); }
  Target target() const;
};

// `file_name` names the text in errors, which are of kind `file`. Every device has global and core memory, and copies
// both ways between them.
Chip parse_chip(std::string text, const std::string& file_name);
// `name` is what follows "sim:": a shipped device, or a path, which has a dot or a slash in it.
Chip load_chip(const std::string& name);
std::vector<std::string> shipped_chips();

}  // namespace tegula::sim
