#pragma once

// Happens-before: what the language's ordering model promises, whatever the timing is.

#include <map>
#include <memory>
#include <span>

#include "ir/ir.hpp"

namespace tegula::sim {

// Which task, and where it runs.
struct Seat {
  int64_t phase = 0;
  int64_t task = 0;
  int64_t gang = 0;  // its first task; a lone task is a gang of one
  int cluster = 0;   // on the device
  int core = 0;      // in the cluster
};

// One asynchronous op, or a task's ordinary ops from one barrier to the next. Barriers span a whole cluster or a whole
// gang, so two counts stand for a vector clock.
struct Strand {
  Seat seat;
  int64_t barriers = 0;  // how many the task had passed at its start, and once it is complete, at its end
  int64_t gang_barriers = 0;
  const ir::Op* asynchronous = nullptr;
  Word token = 0;
  bool is_complete = true;
  std::vector<Word> after = {};                          // tokens that it is known to come after
  std::pair<const ir::Value*, int64_t> last_write = {};  // the memory, and how many bytes
};

// The strands of one task, or of those that a pass has merged into one.
class TaskOrder {
 public:
  void start(const Seat& seat);
  void enter_task(int64_t task);
  void pass_barrier(bool of_gang);
  // The ops between the two make up the asynchronous one. A task's tokens count upwards.
  void begin(const ir::Op& op, Word token, std::span<const Word> after);
  void end() { current_ = ordinary_; }
  void wait(std::span<const Word> tokens);

  const std::shared_ptr<Strand>& current() const { return current_; }
  // Whether the current strand comes after `earlier`, which has touched the same bytes. If they are the core's own,
  // merged tasks are one.
  bool follows(const Strand& earlier, bool in_own_memory);
  // The op with this token, unless the current strand is sure to see it complete.
  const Strand* unordered(Word token);
  const Strand* oldest_in_flight() const { return in_flight_.empty() ? nullptr : in_flight_.begin()->second.get(); }

 private:
  std::shared_ptr<Strand> ordinary_, current_;
  std::map<Word, std::shared_ptr<Strand>> in_flight_;
};

}  // namespace tegula::sim
