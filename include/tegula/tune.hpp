#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tegula/queue.hpp"

namespace tegula {

struct Tuning {
  struct Trial {
    double milliseconds = 0;  // modelled, on a simulated device; 0 if it was rejected
    std::string rejection;    // its error, or where its result is wrong; empty if it was right
  };

  std::size_t winner = 0;     // an index into the candidates
  std::vector<Trial> trials;  // one for each candidate; none if an earlier run's record gave the winner
  std::string reference;      // for people: the run that the trials' results were compared with
};

namespace detail {

struct DeviceAt {
  DeviceAt(const Device& chosen, Where line = Where::current()) : device(chosen), where(line) {}
  const Device& device;
  Where where;
};

TEGULA_API Tuning tune(DeviceAt device, const std::vector<Kernel>& candidates, const std::vector<Argument>& arguments);

}  // namespace detail

// Finds the fastest of the candidates that give the first one's result, and records it for later runs. It takes the
// arguments that Queue::submit would, and works on copies of them. Throws if the first candidate cannot give that
// result, or if all are rejected.
template <class... Arguments>
Tuning tune(detail::DeviceAt device, const std::vector<Kernel>& candidates, const Arguments&... arguments) {
  const auto argument = []<class T>(const T& value) -> detail::Argument {
    if constexpr (Element<T>) return detail::number(value);
    else return value;
  };
  return detail::tune(device, candidates, {argument(arguments)...});
}

}  // namespace tegula
