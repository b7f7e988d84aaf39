// /proc/self/cgroup names the process's group in each hierarchy, and /proc/self/mountinfo says which part of a
// hierarchy is mounted where. A container mostly sees its own group as the top.

#include "runtime/memory/control_groups.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& controllers, std::string_view controller) {
  return (',' + controllers + ',').find(fmt::format(",{},", controller)) != std::string::npos;
}

// Paths in mountinfo have blanks and backslashes as \040 and the like.
std::string unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at)
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  return path;
}

// A line is "NUMBER:CONTROLLERS:PATH", with no controllers in version 2.
std::optional<fs::path> own_group(const std::string& root, std::string_view controller, bool is_version_2) {
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       getline(groups, number, ':') && getline(groups, controllers, ':') && getline(groups, path);)
    if (is_version_2 ? controllers.empty() : lists(controllers, controller)) return path;
  return std::nullopt;
}

struct Mount {
  fs::path top;  // the group that it shows
  std::string place, type, controllers;
};

// A line is "ID PARENT DEVICE TOP PLACE OPTIONS [TAGS...] - TYPE SOURCE CONTROLLERS".
Mount mount_in(const std::string& line) {
  std::istringstream fields(line);
  std::string skipped, top, place, type, controllers;
  fields >> skipped >> skipped >> skipped >> top >> place;
  while (fields >> skipped && skipped != "-") {
  }
  fields >> type >> skipped >> controllers;
  return {unescaped(top), unescaped(place), type, controllers};
}

}  // namespace

std::vector<ControlGroup> control_groups(std::string_view controller, const std::string& root) {
  std::vector<ControlGroup> groups;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) {
    const Mount mount = mount_in(line);
    const bool is_version_2 = mount.type == "cgroup2";
    if (!is_version_2 && !(mount.type == "cgroup" && lists(mount.controllers, controller))) continue;
    const fs::path below_top = own_group(root, controller, is_version_2).value_or("").lexically_relative(mount.top);
    if (below_top.empty() || *below_top.begin() == "..") continue;
    fs::path folder = root + mount.place;
    groups.push_back({folder, is_version_2});
    for (const fs::path& name : below_top)
      if (name != ".") groups.push_back({folder /= name, is_version_2});
  }
  return groups;
}

}  // namespace tegula::runtime
