#pragma once

// The devices and kernels of a trace's metadata, from the entries of a log.

#include <map>
#include <nlohmann/json.hpp>

#include "profiler/work.hpp"

namespace tegula::profiler {

using Json = nlohmann::ordered_json;

class Kernels {
 public:
  void add_device(const Json& entry);
  void add_module(const Json& entry) { modules_[entry.at(1)] = entry.at(2); }
  void add_kernel(const Json& entry);
  void add_costs(int64_t kernel, const Json& cycles, const Json& lines, const Json& capacities);

  // These take the number that the log has for a kernel.
  size_t index_of(int64_t kernel) const { return kernel_indices_.at(kernel); }
  const Json& kernel(int64_t number) const { return kernels_[index_of(number)]; }
  std::string device_name(int64_t number) const {
    return devices_.at(kernel(number).at("device").get<size_t>()).at("name");
  }

  // Counts each kernel's work, and measures the real devices.
  void complete(Json& metadata);

 private:
  struct Source {
    int64_t module;
    std::vector<Word> words;
    std::map<std::pair<std::string, int>, std::array<double, 3>> lines = {};
  };

  void count_work();
  void list_lines();
  void find_roof(size_t device);

  Json devices_ = Json::array(), kernels_ = Json::array();
  std::vector<Source> sources_;  // by kernel
  std::map<int64_t, size_t> device_indices_, kernel_indices_;
  std::map<int64_t, std::string> modules_;
};

}  // namespace tegula::profiler
