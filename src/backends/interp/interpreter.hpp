#pragma once

// Runs the IR as it stands, one op after another, and so defines what it means.

#include <map>
#include <memory>
#include <span>
#include <unordered_map>

#include "backends/interp/watcher.hpp"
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

  // Asked each time that the op runs. `depth` counts the calls in progress of its function, and is 0 where all are
  // inlined.
  virtual std::byte* allocate(const ir::Op& scratch, int64_t bytes, int64_t depth) = 0;
  // These two return when the others have reached the op. The first is for a `meet` too.
  virtual void barrier(const ir::Op& op) = 0;
  virtual Word across(const ir::Op& /*op*/, Word own) { return own; }
  virtual bool makes_copies() const { return true; }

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

// All ones is a NaN in every float type, so a read before a write shows.
inline constexpr std::byte unwritten{0xff};

// Shares nothing, and waits for nobody.
class LoneTask : public Processor {
 public:
  std::byte* allocate(const ir::Op& scratch, int64_t bytes, int64_t depth) override;
  void barrier(const ir::Op& /*op*/) override {}

 private:
  std::map<std::pair<const ir::Op*, int64_t>, std::vector<std::byte>> scratches_;
};

class WorkGroup;

// Runs one task, work-item or call at a time.
class Interpreter {
 public:
  // `module` is the launch's, or what passes made of it.
  Interpreter(const runtime::Launch& launch, const ir::Module& module, CoreWatcher* watcher = nullptr);
  // For an item, which has its own values only inside the region; or with none, for a call.
  Interpreter(Interpreter& outer, const ir::Block* region);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter();

  const View& view(const ir::Value* parameter) const { return slots_.at(parameter).view; }
  // Throws unless they fill whole gangs.
  int64_t task_count(const ir::Op& phase) const;
  void run_task(const ir::Op& phase, int64_t task, Processor& processor);
  void run_region(const ir::Block& block, std::span<const Word> arguments, int64_t task, Processor& processor);

 private:
  // An op and a block, with their values looked up.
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

  Slot* slot_of(const ir::Value* value);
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
  void items(const Step& step);
  void call(const Step& step);
  void depth(const Step& step);
  void report(const Step& step);
  void statement(const Step& step);

  const runtime::Launch& launch_;
  const ir::Module& module_;
  CoreWatcher* watcher_ = nullptr;
  Interpreter* outer_ = nullptr;
  const ir::Block* own_region_ = nullptr;
  const ir::Function* function_ = nullptr;  // of the call in progress
  int64_t depth_ = 0;
  std::unordered_map<const ir::Value*, Slot> slots_;
  std::unordered_map<const ir::Block*, Region> regions_;
  Processor* processor_ = nullptr;
  int64_t task_ = 0;
  bool has_async_results_ = false;
  // Kept from op to op only for their memory.
  std::vector<Word> scalars_;
  std::vector<Slot::Tile> handed_;
  Pieces pieces_, sources_;
  std::unique_ptr<Interpreter> callee_;
  std::map<const ir::Op*, std::unique_ptr<WorkGroup>> groups_;
};

}  // namespace tegula::interp
