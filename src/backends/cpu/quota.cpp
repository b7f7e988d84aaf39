// /proc/self/cgroup names the process's group in each hierarchy, and /proc/self/mountinfo says which part of a
// hierarchy is mounted where. A container mostly sees its own group as the top.

#include "backends/cpu/quota.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>

namespace tegula::cpu {
namespace {

namespace fs = std::filesystem;

constexpr double unlimited = std::numeric_limits<double>::infinity();

bool lists_cpu(const std::string& controllers) { return (',' + controllers + ',').find(",cpu,") != std::string::npos; }

// Paths in mountinfo have blanks and backslashes as \040 and the like.
std::string unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at)
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  return path;
}

// A line is "NUMBER:CONTROLLERS:PATH", with no controllers in version 2.
std::optional<fs::path> own_group(const std::string& root, bool version_2) {
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       getline(groups, number, ':') && getline(groups, controllers, ':') && getline(groups, path);)
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return path;
  return std::nullopt;
}

// No limit is "max" in version 2, and -1 in version 1.
double quota_in(const fs::path& folder, bool version_2) {
  double time = 0, period = 0;
  if (version_2) {
    std::ifstream(folder / "cpu.max") >> time >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> time;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? time / period : unlimited;
}

// A line is "ID PARENT DEVICE TOP PLACE OPTIONS [TAGS...] - TYPE SOURCE CONTROLLERS".
double quota_under_mount(const std::string& root, const std::string& line) {
  std::istringstream fields(line);
  std::string skipped, top, place, type, controllers;
  fields >> skipped >> skipped >> skipped >> top >> place;
  while (fields >> skipped && skipped != "-") {
  }
  fields >> type >> skipped >> controllers;
  const bool version_2 = type == "cgroup2";
  if (!version_2 && !(type == "cgroup" && lists_cpu(controllers))) return unlimited;
  const fs::path below_top = own_group(root, version_2).value_or("").lexically_relative(unescaped(top));
  if (below_top.empty() || *below_top.begin() == "..") return unlimited;

  fs::path folder = root + unescaped(place);
  double quota = quota_in(folder, version_2);
  for (const fs::path& name : below_top) quota = std::min(quota, quota_in(folder /= name, version_2));
  return quota;
}

}  // namespace

double processor_quota(const std::string& root) {
  double quota = unlimited;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) quota = std::min(quota, quota_under_mount(root, line));
  return quota;
}

int threads_within(double quota, int processors) { return static_cast<int>(std::clamp<double>(quota, 1, processors)); }

}  // namespace tegula::cpu
