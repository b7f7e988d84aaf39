#pragma once

// Runs the IR as it stands, one op after another, and so defines what it means.

#include <span>
#include <unordered_map>

#include "backends/interp/views.hpp"
#include "runtime/backend.hpp"

namespace tegula::interp {

// What a task runs on. It hears of each op before the op takes effect, which an asynchronous one too does at once.
class Processor {
 public:
  using Tokens = std::span<const Word>;

  // The elements that an op reaches through a view.
  struct Place {
    const View& view;
    const Pieces& pieces;
  };

  Processor() = default;
  Processor(const Processor&) = delete;
  Processor& operator=(const Processor&) = delete;
  virtual ~Processor() = default;

  // Asked each time that the op runs.
  virtual std::byte* allocate(const ir::Op& scratch, int64_t bytes) = 0;
  // Returns when the others have reached it.
  virtual void barrier(const ir::Op& op) = 0;

  virtual void access(const ir::Op& /*op*/, const Place& /*place*/) {}
  // These two return the op's token.
  virtual Word copy(const ir::Op& /*op*/, const Place& /*to*/, const Place& /*from*/, Tokens /*after*/) { return 0; }
  virtual Word begin_async(const ir::Op& /*op*/, Tokens /*after*/) { return 0; }
  virtual void end_async() {}
  virtual void wait(const ir::Op& /*op*/, Tokens /*tokens*/) {}
  // The op takes a value that the async with this token made. To carry a value or to yield it is not to use it.
  virtual void use(const ir::Op& /*op*/, Word /*token*/) {}
  virtual Word counter(const ir::Op& /*op*/) { return 0; }
  // The ops that follow belong to this task, one of several that a pass has merged.
  virtual void enter_task(int64_t /*task*/) {}
  // Any other op, each region's yield included.
  virtual void compute(const ir::Op& /*op*/) {}
};

// Runs one task at a time.
class Interpreter {
 public:
  // `module` is the launch's, or what passes made of it.
  Interpreter(const runtime::Launch& launch, const ir::Module& module);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  const View& view(const ir::Value* parameter) const { return slots_.at(parameter).view; }
  // Throws unless they fill whole gangs.
  int64_t task_count(const ir::Op& phase) const;
  void run_task(const ir::Op& phase, int64_t task, Processor& processor);

 private:
  struct Tile {
    Elements elements;
    Word made_by = 0;  // the token of the async whose result it is
  };

  // Holds a value. No function calls itself, so each has at most one live instance.
  struct Slot {
    Tile tile;
    View view;

    Word scalar() const { return tile.elements[0]; }
  };
  using Slots = std::span<Slot* const>;

  // An op and a block, with their values looked up. A call's region is the function's body.
  struct Region;
  struct Step {
    const ir::Op& op;
    void (Interpreter::*action)(const Step&);
    std::vector<Slot*> operands = {}, results = {};
    std::vector<const Elements*> tiles = {};  // of the operands
    std::vector<const Region*> regions = {};
    size_t count = 0;  // of the first result's elements
  };
  struct Region {
    std::vector<Slot*> arguments;
    std::vector<Step> steps;
  };

  const Region& region_of(const ir::Block& block);
  Step step_of(const ir::Op& op);
  static Elements& result_of(const Step& step);
  std::span<const Word> scalars(const Step& step, size_t first);
  void hand_on(Slots from, Slots to);
  // Returns what the region yields.
  Slots run(const Region& region);
  void note_uses(const Step& step) const;
  void locate(const Step& step);

  void calculate(const Step& step);
  void pass(const Step& step);
  void scratch(const Step& step);
  void derive(const Step& step);
  void ask(const Step& step);
  void valid(const Step& step);
  void access(const Step& step);
  void copy(const Step& step);
  void order(const Step& step);
  void loop(const Step& step);
  void loop_while(const Step& step);
  void branch(const Step& step);
  void async(const Step& step);
  void call(const Step& step);
  void report(const Step& step);

  const runtime::Launch& launch_;
  const ir::Module& module_;
  std::unordered_map<const ir::Value*, Slot> slots_;
  std::unordered_map<const ir::Block*, Region> regions_;
  Processor* processor_ = nullptr;
  int64_t task_ = 0;
  bool has_async_results_ = false;
  // Kept from op to op only for their memory.
  std::vector<Word> scalars_;
  std::vector<Tile> handed_;
  Pieces pieces_, sources_;
};

}  // namespace tegula::interp
