#pragma once

// A trace, as docs/how-to/profiler.md describes it. Times are in microseconds.

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tegula::cli {

struct Trace {
  using Amounts = std::vector<std::pair<std::string, double>>;

  struct Device {
    std::string name;
    int threads = 0;
    bool is_modelled = false;
    double bytes_per_second = 0;  // 0 if it is not known
    std::map<std::string, double> operations_per_second;

    std::string title() const;
  };

  struct Line {
    std::string file;
    int line = 0;
    std::string text;
    double working = 0, copying = 0, stalled = 0;
  };

  struct Kernel {
    std::string name;
    size_t device = 0;
    std::vector<std::string> nodes;
    double operations = 0, bytes = 0;  // of one launch
    std::string type;
    bool depends_on_data = false;
    Amounts cycles, capacities;
    std::vector<Line> lines;
  };

  struct Span {
    std::string category, name;
    double start = 0, length = 0;
    std::string detail;
    std::optional<size_t> kernel;
    std::string device;  // of a transfer
    double bytes = 0;
    std::string lanes;  // how much of a modelled launch is drawn
    bool is_unfinished = false;
    size_t depth = 0;

    double end() const { return start + length; }
  };

  struct Lane {
    std::string name;
    double order = 0;
    std::vector<Span> spans;  // by their starts, the outer first
  };

  // A real process, or a simulated device.
  struct Process {
    std::string name;
    bool is_modelled = false;
    std::vector<Lane> lanes;
    std::map<std::string, std::vector<std::pair<double, double>>> occupancy;  // times and bytes, by memory
  };

  std::string command, ending;
  double length = 0;
  std::vector<std::string> notes;
  std::vector<Device> devices;
  std::vector<Kernel> kernels;
  std::vector<Process> processes;

  void each_span(const auto& visit) const {
    for (const Process& process : processes)
      for (const Lane& lane : process.lanes)
        for (const Span& span : lane.spans) visit(process, span);
  }
};

Trace read_trace(const std::string& path);

}  // namespace tegula::cli
