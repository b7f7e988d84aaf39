#pragma once

// Runs an `items` op one item at a time. Items that meet take turns between their meetings.

#include <deque>
#include <map>
#include <optional>

#include "backends/interp/gang.hpp"
#include "backends/interp/interpreter.hpp"
#include "tegula/control.hpp"

namespace tegula::interp {

class WorkGroup {
 public:
  WorkGroup(Interpreter& outer, const runtime::Launch& launch, const ir::Op& op);

  // Runs the first `count` items.
  void run(int64_t count, int64_t task);

 private:
  class Item final : public LoneTask {
   public:
    explicit Item(WorkGroup& group);

    void run();

    int64_t number = 0;
    bool has_ended = false;
    const ir::Op* stop = nullptr;  // where it waits
    Word value = 0;                // what it brings to an `across`, and then takes from it
    std::optional<Turns> turns;

    ~Item() override { turns.reset(); }  // an item that is cut short unwinds while the rest exists

   private:
    std::byte* allocate(const ir::Op& scratch, int64_t bytes, int64_t depth) override;
    void barrier(const ir::Op& op) override;
    Word across(const ir::Op& op, Word own) override;
    bool makes_copies() const override { return number % group_.subgroup_size_ == 0; }

    WorkGroup& group_;
    Interpreter interpreter_;
  };

  // Whether these items all wait at one op of this scope, and so now go on.
  bool release(int64_t first, int64_t last, Scope scope);
  [[noreturn]] void fail_to_meet(int64_t count) const;

  Interpreter& outer_;
  const runtime::Launch& launch_;
  const ir::Op& op_;
  int64_t subgroup_size_;
  Shape extents_;
  bool meets_ = false;
  int64_t task_ = 0;
  std::map<std::pair<const ir::Op*, int64_t>, std::vector<std::byte>> shared_;  // by scratch and sub-group
  std::deque<Item> items_;                                                      // just one, unless they meet
};

}  // namespace tegula::interp
