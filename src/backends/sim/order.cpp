#include "backends/sim/order.hpp"

#include <set>

namespace tegula::sim {

void TaskOrder::start(const Seat& seat) {
  current_ = ordinary_ = std::make_shared<Strand>(Strand{seat});
  in_flight_.clear();
}

void TaskOrder::enter_task(int64_t task) {
  current_ = ordinary_ = std::make_shared<Strand>(*ordinary_);
  ordinary_->seat.task = ordinary_->seat.gang = task;
}

void TaskOrder::pass_barrier(bool of_gang) {
  current_ = ordinary_ = std::make_shared<Strand>(*ordinary_);
  ++ordinary_->barriers;
  if (of_gang) ++ordinary_->gang_barriers;
}

void TaskOrder::begin(const ir::Op& op, Word token, std::span<const Word> after) {
  current_ = in_flight_[token] = std::make_shared<Strand>(*ordinary_);
  current_->asynchronous = &op;
  current_->token = token;
  current_->is_complete = false;
  current_->after.assign(after.begin(), after.end());
}

void TaskOrder::wait(std::span<const Word> tokens) {
  for (std::vector<Word> left(tokens.begin(), tokens.end()); !left.empty();) {
    const auto found = in_flight_.extract(left.back());
    left.pop_back();
    if (found.empty()) continue;
    Strand& strand = *found.mapped();
    strand.is_complete = true;
    strand.barriers = ordinary_->barriers;
    strand.gang_barriers = ordinary_->gang_barriers;
    left.insert(left.end(), strand.after.begin(), strand.after.end());
  }
}

bool TaskOrder::follows(const Strand& earlier, bool in_own_memory) {
  const Strand& now = *current_;
  if (earlier.seat.phase != now.seat.phase) return true;
  if (in_own_memory || earlier.seat.task == now.seat.task)
    return earlier.is_complete || unordered(earlier.token) == nullptr;
  if (earlier.seat.gang != now.seat.gang || !earlier.is_complete) return false;
  return earlier.seat.cluster == now.seat.cluster ? earlier.barriers < now.barriers
                                                  : earlier.gang_barriers < now.gang_barriers;
}

// Searches back through the tokens, the latest first.
const Strand* TaskOrder::unordered(Word token) {
  const auto wanted = in_flight_.find(token);
  if (wanted == in_flight_.end() || token == current_->token) return nullptr;
  std::set<Word, std::greater<>> seen = {current_->token};
  for (const Word next : seen) {
    const auto found = in_flight_.find(next);
    if (found == in_flight_.end()) continue;
    for (const Word earlier : found->second->after) {
      if (earlier > token) seen.insert(earlier);
      if (earlier != token) continue;
      // A short cut, so that a loop that never waits is not searched whole on every trip.
      if (next != current_->token) current_->after.push_back(token);
      return nullptr;
    }
  }
  return wanted->second.get();
}

}  // namespace tegula::sim
