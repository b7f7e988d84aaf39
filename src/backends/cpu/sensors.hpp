#pragma once

// What Linux says of the processor and its memory.

#include <filesystem>
#include <map>

#include "tegula/tools.hpp"

namespace tegula::cpu {

class Sensors {
 public:
  // `root` holds proc/ and sys/. Times are in seconds, from any start.
  Sensors(std::filesystem::path root, double now) : root_(std::move(root)), last_(counters(now)) {}

  // Its rates are those since the call before, or since this was made.
  detail::Readings read(double now);

 private:
  struct Counters {
    double time;
    std::optional<double> all_ticks = {}, idle_ticks = {}, memory_bytes = {};
    std::map<std::filesystem::path, double> microjoules = {};  // by package
  };

  Counters counters(double now) const;
  void read_hardware_monitors(detail::Readings& readings) const;

  std::filesystem::path root_;
  Counters last_;
};

}  // namespace tegula::cpu
