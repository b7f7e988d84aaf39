#pragma once

// Linux's control groups (cgroups), through which containers, Slurm and systemd limit a process.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::runtime {

struct ControlGroup {
  std::filesystem::path folder;  // which has its limits
  bool is_version_2 = false;
};

// The process's own group and all those above it that it can see, whose limits hold for it too. In version 1 each
// controller, such as "cpu" or "memory", has groups of its own. `root` stands before /proc and each mount.
std::vector<ControlGroup> control_groups(std::string_view controller, const std::string& root = {});

}  // namespace tegula::runtime
