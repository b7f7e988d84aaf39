#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tegula/tools.hpp"

namespace tegula::cli {

// A program that shares the command's terminal. While it runs, an interrupt reaches only it, and a request to
// terminate is passed on.
class Child {
 public:
  using Settings = std::map<std::string, std::string>;

  // The settings are added to its environment, unless they are empty.
  Child(const std::vector<std::string>& words, const Settings& settings);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Kills it, if it still runs.
  ~Child();

  std::optional<detail::Ending> poll() { return reap(false); }
  detail::Ending wait() { return reap(true).value_or(detail::Ending()); }

 private:
  std::optional<detail::Ending> reap(bool waits);

  pid_t id_ = 0;
  std::optional<detail::Ending> ending_;
};

}  // namespace tegula::cli
