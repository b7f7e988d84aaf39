#pragma once

// How a debugger hears of what the interpreter does, on interp and on a simulated device.

#include <functional>
#include <memory>
#include <span>

#include "backends/interp/views.hpp"
#include "runtime/backend.hpp"

namespace tegula::interp {

// What the interpreter holds for one value.
struct Slot {
  struct Tile {
    Elements elements;
    Word made_by = 0;  // the token of the async whose result it is
  };

  Tile tile;
  View view;

  Word scalar() const { return tile.elements[0]; }
};
using Slots = std::span<Slot* const>;

// The slots and views that it is given stay good until the phase ends.
class CoreWatcher {
 public:
  virtual ~CoreWatcher() = default;

  virtual void start_task(int64_t task) = 0;
  virtual void end_task(bool has_failed) = 0;
  // Other cores may run between these two. The second returns when the user lets the core go on.
  virtual void reach(const ir::Op& statement, Slots values) = 0;
  virtual void begin_statement() = 0;
  virtual void begin_call() = 0;
  virtual void end_call(const ir::Op& call, Slots results) = 0;
  virtual void allocate(const Memory& scratch, int64_t bytes, int64_t depth) = 0;
  // Of a copy, or with no views of an async. It gives the token back, or one of its own in place of 0.
  virtual Word issue(const ir::Op& op, Word token, std::span<const Word> after, const View* to, const View* from) = 0;
  // Of a wait or a barrier.
  virtual void begin_wait(const ir::Op& op) = 0;
  virtual void end_wait(std::span<const Word> tokens) = 0;
  // Whether the user is stepping this core, which should then not give way to others unless it must.
  virtual bool is_stepped() const = 0;
};

// Of one launch.
class Watcher {
 public:
  virtual ~Watcher() = default;

  virtual CoreWatcher& core(int cluster, int core) = 0;
  virtual void fault(const Error& error) = 0;
  virtual void end_phase() = 0;
};

// `module` is the launch's, or what passes made of it.
using WatcherSource = std::unique_ptr<Watcher> (*)(const runtime::Launch& launch, const ir::Module& module);
void watch_launches(WatcherSource source);

// A launch's watcher, if there is one.
class Watching {
 public:
  Watching(const runtime::Launch& launch, const ir::Module& module);

  CoreWatcher* core(int cluster, int core) const { return watcher_ ? &watcher_->core(cluster, core) : nullptr; }
  // The cores' interpreters and memories must outlive the call, so that a fault can be looked into.
  void run_phase(const std::function<void()>& work) const;

 private:
  std::unique_ptr<Watcher> watcher_;
};

}  // namespace tegula::interp
