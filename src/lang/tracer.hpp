#pragma once

// The state of one running trace: its open regions, and the variables that become SSA values as they close.

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/internals.hpp"
#include "ir/builder.hpp"
#include "ir/signature.hpp"
#include "lang/debug/statements.hpp"
#include "tegula/kernel.hpp"

namespace tegula::lang {

using detail::Handle;
using detail::Internals;

// What a kernel's trace shares with those of the functions that it calls.
struct Unit {
  struct Instance {
    std::shared_ptr<const detail::Routine> routine;
    std::vector<ir::Type> parameters;
    std::string name;
    ir::Type result = {};  // a guess, while it is being traced
    bool is_traced = false;
    bool recurses = false;
  };

  ir::Module module;
  const ir::Signature& signature;
  const Target& target;
  std::vector<Instance> instances = {};
  int64_t sites = 0;
  Outlines outlines = {};
};

enum class RegionKind : std::uint8_t { body, phase, items, loop, branch, masked, async };

// What the body of a tg::items loop can ask for.
struct ItemIds {
  Shape group_size;  // empty if there are no work-groups
  ir::Values range = {}, groups = {};
  ir::Values global = {}, group = {}, local = {};
  ir::Value* subgroup = nullptr;
  ir::Value* lane = nullptr;
};

// The text of a loop that tg::break_if may leave. Its last carried value says whether it has.
inline constexpr std::string_view has_exit = "exit";

class Tracer {
 public:
  // Becomes the thread's current tracer for as long as it lives. The last two are the Kernel's or the Function's.
  Tracer(Unit& unit, ir::Block& body, const std::string& name, Location definition);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  static Tracer& current(Location location);
  static Tracer* current_or_null();

  Unit& unit() const { return unit_; }
  // Calls the lambda.
  Tile run(const detail::Body& body, const std::vector<detail::Traced>& parameters) const;
  bool traces_kernel() const { return outer_ == nullptr || &outer_->unit_ != &unit_; }
  ir::Value* build(ir::Draft draft, Location location);
  // Keeps the first error of a destructor, which cannot throw, for `finish`.
  void defer(Location location, std::string_view message);
  void finish() const;

  std::vector<const ir::Value*> planes;  // the parameters that only copies may touch
  ItemIds item_ids;                      // good inside items

  // ---- Values, as a View or an Operand holds them

  Handle remember(ir::Value* value);
  // Null for the snapshot of an untyped variable.
  ir::Value* recall(Handle handle, Location location) const;
  // The variable's present value. An untyped variable stays untyped until the snapshot is used.
  Handle snapshot(Handle variable, Location location);
  ir::Value* recall_as(Handle snapshot, DType type, Location location);

  // ---- Variables

  Handle declare(ir::Value* value, Location location);
  Handle declare_untyped(detail::Number literal, Location location);
  Handle copy(Handle source, Location location);
  void assign(Handle& target, Handle source);
  // Whether an assignment would be carried out of a region, and so must keep the variable's type.
  bool is_outer(Handle variable) const;
  bool has_type(Handle variable) const;
  ir::Value* read(Handle variable, Location location);
  Location location_of(Handle variable) const { return variables_[variable.index].location; }
  void destroy(Handle variable);

  // ---- Regions

  uint32_t region() const { return frames_.back().region; }
  bool is_open(uint32_t region) const { return regions_[region].open; }
  bool owns(Handle handle) const { return handle.trace == id_; }
  bool inside(RegionKind kind) const;
  // Null outside a parallel loop.
  const ir::Op* phase() const { return inside(RegionKind::phase) ? frames_[1].op.get() : nullptr; }
  ir::Block& block() const { return *frames_.back().block; }

  // Opens a phase, a loop or a branch, whose region takes this many indices.
  void open(RegionKind kind, ir::Draft draft, size_t indices, Location location);
  void open_masked(ir::Value* mask, Location location);
  // Ends a loop_while's first region, and opens its second.
  void open_while_body(ir::Value* condition);
  // What follows in the innermost loop then runs only if the condition is false.
  void leave_if(ir::Value* condition, Location location);
  // Gives the op that it made, or null for a masked region or a branch with a break_if.
  ir::Op* close();
  // Runs the body of the region that was just opened, and drops the region if the body throws.
  void trace_region(const std::function<void()>& body);
  // Drops the region, and those inside it, after a break, a return or an exception.
  void abandon(uint32_t region);

  // ---- For the debugger

  // Null unless one is attached.
  Statements* statements() const { return statements_.get(); }
  void forget(const void* object) const;
  bool is_usable(Handle handle, bool is_view) const;
  detail::Number literal_of(Handle variable) const { return variables_[variable.index].literal; }
  // Those that are open, the outermost first.
  std::vector<uint32_t> regions() const;
  // What the variable holds in the innermost of these that is still open; null if that is its home.
  ir::Value* value_within(uint32_t variable, const std::vector<uint32_t>& regions);

 private:
  struct Region {
    size_t depth;
    Location location;
    bool open = true;
  };
  struct Variable {
    uint32_t home;
    Location location;
    ir::Value* value;  // in its home region; null while it is an untyped literal
    detail::Number literal = {};
  };
  struct Snapshot {
    uint32_t region;
    ir::Value* value;  // null if taken of an untyped variable
    uint32_t variable = 0;
    detail::Number literal = {};
  };
  // An outer variable, as one region sees it. A loop cannot know what its body will assign, so each variable that it
  // reads gets a block argument, and those left unchanged are dropped when it closes.
  struct Binding {
    ir::Value* initial;
    ir::Value* value;
    std::unique_ptr<ir::Value> argument;
    bool assigned = false;
  };
  struct Frame {
    RegionKind kind;
    uint32_t region;
    ir::Block* block;
    std::unique_ptr<ir::Op> op = nullptr;
    ir::Value* condition = nullptr;  // a mask, or what a loop_while's first region yields
    std::map<uint32_t, Binding> bindings = {};
    std::optional<uint32_t> has_left = {};  // the variable, once a break_if has stood in this loop or branch
    bool is_guard = false;                  // a branch around the rest of its region, after a break_if
  };

  void push(RegionKind kind, ir::Block& block, Location location);
  Frame pop();
  void check_usable(uint32_t region, Location location) const;
  void check_owned(Handle handle, Location location) const;
  void give_type(uint32_t variable, DType type);
  Binding& bind(uint32_t variable, size_t depth);
  ir::Value* value_at(uint32_t variable, size_t depth);
  void write(uint32_t variable, ir::Value* value, Location location);
  void open_guard(uint32_t has_left, Location location);
  void close_masked(const Frame& frame);
  void close_branch(Frame& frame);
  void close_loop(std::vector<Frame> frames);
  void attach(std::unique_ptr<ir::Op> op, const std::vector<uint32_t>& assigned);

  Unit& unit_;
  Tracer* outer_;
  uint32_t id_;
  std::vector<Region> regions_;
  std::vector<Frame> frames_;
  std::vector<Variable> variables_;
  std::vector<Snapshot> snapshots_;
  std::exception_ptr deferred_;
  std::unique_ptr<Statements> statements_;
};

}  // namespace tegula::lang
