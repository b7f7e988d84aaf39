#pragma once

#include <optional>
#include <span>

#include "runtime/backend.hpp"

namespace tegula::graph {

// Hands one run's launches to the back end, in as many lists as its control flow cuts them into. Inside a queue's job,
// each list starts when the one before has ended, and their outcomes are joined.
class Launcher {
 public:
  // `turn` is the job's, if there is one.
  Launcher(const runtime::Backend& backend, int threads, const runtime::Turn* turn);

  void operator()(std::span<const runtime::Launch> launches);

  // For work that goes to the back end in another way: its turn, or null, and then how it went.
  const runtime::Turn* turn() const { return turn_ ? &*turn_ : nullptr; }
  void note(const runtime::Outcome& next);

  runtime::Outcome outcome() const;

 private:
  const runtime::Backend& backend_;
  int threads_;
  std::optional<runtime::Turn> turn_;
  std::optional<runtime::Outcome> outcome_;
};

}  // namespace tegula::graph
