#pragma once

// What the debugger knows of one core: its task, its frames, its scratches and its copies.

#include "debugger/expression.hpp"
#include "debugger/memory.hpp"
#include "ir/statement.hpp"

namespace tegula::debugger {

class Session;

// A kernel, a tg::Function or a plain C++ helper, at the last statement that it has begun.
struct Frame {
  const ir::Op* statement;
  interp::Slots slots;
  int64_t calls;  // of tg::Functions, in progress around it

  std::vector<std::pair<std::string, Value>> variables() const;
};

// A copy or an async that has not been waited for.
struct InFlight {
  const ir::Op* op;
  std::vector<Word> after;
  int64_t bytes = 0;
  std::string route = {};
};

class Core final : public interp::CoreWatcher {
 public:
  enum class Activity : std::uint8_t { idle, running, at_barrier, awaiting, failed };

  Core(Session& session, int its_cluster, int its_number)
      : cluster(its_cluster), number(its_number), session_(session) {}

  const int cluster, number;
  Activity activity = Activity::idle;
  int64_t task = 0;
  std::vector<Frame> frames;  // the outermost first
  const ir::Op* waits_at = nullptr;
  std::map<Word, InFlight> in_flight;

  // The work-item that it runs, if any.
  std::optional<Word> item() const;
  // `level` counts frames from the innermost.
  const Frame& frame(size_t level) const;
  // The frame's variables; then task, core, cluster and item, with or without a $.
  Names names(size_t level) const;
  Areas areas() const;
  // "task 3, cluster 0, core 1"
  std::string text() const;
  void forget();

  void start_task(int64_t its_task) override;
  void end_task(bool has_failed) override;
  void reach(const ir::Op& statement, interp::Slots values) override;
  void begin_statement() override;
  void begin_call() override { ++calls_; }
  void end_call(const ir::Op& call, interp::Slots results) override;
  void allocate(const interp::Memory& scratch, int64_t bytes, int64_t depth) override;
  Word issue(const ir::Op& op, Word token, std::span<const Word> after, const interp::View* to,
             const interp::View* from) override;
  void begin_wait(const ir::Op& op) override;
  void end_wait(std::span<const Word> tokens) override;
  bool is_stepped() const override;

 private:
  std::string side_text(const interp::View& view, const interp::Pieces& pieces) const;

  Session& session_;
  int64_t calls_ = 0;
  Word tokens_made_ = 0;
  Areas scratches_;
};

}  // namespace tegula::debugger
