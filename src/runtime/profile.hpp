#pragma once

// What the runtime and the back ends tell `tegula profile`. Without it, each of these costs one test of a pointer.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/backend.hpp"

namespace tegula::runtime::profile {

bool is_on();
// In nanoseconds, on a clock that all processes share.
int64_t now();

// A call on this thread, for as long as this lives.
class Call {
 public:
  explicit Call(std::string_view name, std::string_view detail = {});
  // A copy, fill, upload or download. On a simulated device add_modelled has it instead.
  Call(const Backend& backend, std::string_view kind, int64_t bytes);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

 private:
  bool is_recorded_ = false;
};

// Launches on a real device. Each time goes straight into the record, so a crash shows which one was running.
class Run {
 public:
  // It starts now, unless the launches are already under way.
  Run(const Backend& backend, std::span<const Launch> launches, int threads, std::optional<int64_t> start = {});
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  // Of the next launch, which by default has run from the end of the one before until now.
  void end_launch() {
    if (times_ != nullptr) end_launch(last_, now());
  }
  void end_launch(int64_t start, int64_t end);

 private:
  void write(size_t slot, int64_t time) const;

  char* times_ = nullptr;
  size_t ended_ = 0;
  int64_t start_ = 0, last_ = 0;
};

// ---- A simulated device. Its times are modelled microseconds.

struct Limits {
  std::map<DType, double> operations_per_second;
  double bytes_per_second = 0;
};

// What the cores did in one launch.
struct Interior {
  struct Span {
    int core;
    std::string_view lane, category, name;
    Location location;
    double start, end;
  };
  struct Occupancy {
    double time;
    std::string_view space;
    int64_t bytes;
  };
  struct Line {
    Location location;
    double working = 0, copying = 0, stalled = 0;  // cycles
  };

  std::vector<Span> spans;
  bool lacks_spans = false;          // after some time
  std::vector<Occupancy> occupancy;  // as the first core sees it
  std::map<std::string_view, int64_t> capacities;
  std::vector<std::pair<std::string_view, double>> cycles;  // of all cores, by what they went to
  std::vector<Line> lines;
};

void add_modelled(const Backend& backend, const Limits& limits, const Launch& launch, double start, double end,
                  const Interior& interior);
void add_modelled(const Backend& backend, const Transfer& transfer, double start, double end);

}  // namespace tegula::runtime::profile
