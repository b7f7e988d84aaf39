#include "profiler/kernels.hpp"

#include <algorithm>
#include <set>

#include "base/settings.hpp"
#include "base/source.hpp"
#include "profiler/roof.hpp"
#include "runtime/progress.hpp"

namespace tegula::profiler {
namespace {

// Ops to evaluate for all kernels together, which takes about a second.
constexpr int64_t effort = 20'000'000, effort_for_one = 2'000'000;

}  // namespace

// Each process describes its own.
void Kernels::add_device(const Json& entry) {
  Json device = {{"name", entry.at(2)}, {"threads", entry.at(3)}, {"modelled", !entry.at(4).is_null()}};
  if (!entry.at(4).is_null()) device.update(entry.at(4));
  const size_t index = std::find(devices_.begin(), devices_.end(), device) - devices_.begin();
  if (index == devices_.size()) devices_.push_back(std::move(device));
  device_indices_[entry.at(1)] = index;
}

void Kernels::add_kernel(const Json& entry) {
  kernel_indices_[entry.at(1)] = kernels_.size();
  kernels_.push_back({{"name", entry.at(4)}, {"device", device_indices_.at(entry.at(2))}, {"nodes", entry.at(5)}});
  sources_.push_back({entry.at(3), entry.at(6)});
}

void Kernels::add_costs(int64_t kernel, const Json& cycles, const Json& lines, const Json& capacities) {
  Json& costs = kernels_[index_of(kernel)]["cycles"];
  for (const Json& each : cycles) {
    Json& sum = costs[each.at(0).get<std::string>()];
    sum = (sum.is_null() ? 0 : sum.get<double>()) + each.at(1).get<double>();
  }
  for (const Json& line : lines)
    for (size_t column = 0; double& sum : sources_[index_of(kernel)].lines[{line.at(0), line.at(1)}])
      sum += line.at(2 + column++).get<double>();
  kernels_[index_of(kernel)]["capacities"] = capacities;
}

void Kernels::count_work() {
  std::map<std::string_view, std::map<std::vector<Word>, std::vector<size_t>>> alike;
  int64_t counts = 0;
  for (size_t index = 0; index < sources_.size(); ++index) {
    std::vector<size_t>& same = alike[modules_.at(sources_[index].module)][sources_[index].words];
    counts += same.empty() ? 1 : 0;
    same.push_back(index);
  }
  runtime::Progress progress("counting the kernels' work", counts);
  for (const auto& [module, launches] : alike) {
    const WorkCounter counter(module);
    for (const auto& [words, indices] : launches) {
      const Work work = counter.count(words, std::min(effort / counts, effort_for_one));
      for (const size_t index : indices)
        kernels_[index].update({{"operations", std::round(work.operations)},
                                {"bytes", std::round(work.bytes)},
                                {"type", name_of(work.dtype)},
                                {"depends_on_data", work.depends_on_data}});
      progress.step();
    }
  }
}

void Kernels::list_lines() {
  std::map<std::string, std::vector<std::string>> files;
  for (size_t index = 0; index < sources_.size(); ++index)
    for (const auto& [place, cycles] : sources_[index].lines) {
      const auto& [path, line] = place;
      const auto [file, is_new] = files.try_emplace(path);
      if (is_new) file->second = read_lines(path);
      const std::string text = line <= std::ssize(file->second) ? trimmed(file->second[line - 1]) : "";
      kernels_[index]["lines"].push_back({{"file", path},
                                          {"line", line},
                                          {"text", text},
                                          {"working", cycles[0]},
                                          {"copying", cycles[1]},
                                          {"stalled", cycles[2]}});
    }
}

void Kernels::find_roof(size_t device) {
  Json& limits = devices_[device];
  std::set<std::string> types;
  for (const Json& kernel : kernels_)
    if (kernel.at("device") == device && kernel.value("operations", 0.0) > 0)
      types.insert(kernel.at("type").get<std::string>());
  if (limits.at("modelled")) {
    Json used = Json::object();
    for (const std::string& type : types) used[type] = limits.at("operations_per_second").at(type);
    limits["operations_per_second"] = std::move(used);
  }
  if (limits.at("modelled") || limits.at("name") == "interp") return;
  const Device opened(limits.at("name"), {.threads = limits.at("threads")});
  limits["bytes_per_second"] = measure_bytes_per_second(opened);
  for (const DType type : all_dtypes)
    if (const std::string name(name_of(type)); types.contains(name))
      limits["operations_per_second"][name] = measure_operations_per_second(opened, type);
}

// The times are worth having without the rest.
void Kernels::complete(Json& metadata) {
  const auto attempt = [&](std::string_view what, const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      metadata["notes"].push_back(fmt::format("{}: {}", what, error.what()));
    }
  };
  attempt("The kernels' work could not be counted", [&] { count_work(); });
  list_lines();
  for (size_t device = 0; device < devices_.size(); ++device)
    attempt("A device's roofline could not be measured", [&] { find_roof(device); });
  metadata["devices"] = std::move(devices_);
  metadata["kernels"] = std::move(kernels_);
}

}  // namespace tegula::profiler
