#include "backends/gpu/codegen/jumps.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "backends/gpu/reports.hpp"
#include "tegula/control.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

// Gives the first task that this one waits for in vain, or -1.
constexpr std::string_view awaited =
    R"(FUNCTION i32 awaited_{0}({0} const i32* states, i32 member, i32 cores, i32 tasks) {{
  const i32 count = states[member] % 2 != 0 ? tasks : cores, first = member / count * count;
  for (i32 other = first; other < first + count; ++other)
    if (states[other] != states[member]) return other;
  return -1;
}}
)";

Layout passed_layout(const Value* value) {
  return Layout::blocked(value->shape(), 1, 1, last_long_axis(value->shape()));
}

Text declare_passed(Source& out, const Value* value) {
  if (!value->type.is_tile()) return out.variable(fmt::format("GLOBAL {}*", value->dtype()), "memory");
  return out.variable(name_of(value->dtype()), value->name, element_count(value->shape()), bytes_of(value->dtype()));
}

void pass(Tiles& tiles, const Text& array, const Value* value) {
  const Registers passed{array, passed_layout(value)};
  tiles.each(passed.layout, value->shape(),
             [&](const Point& point) { tiles.out.line("{} = {};", passed.at(point), tiles.element(value, point)); });
}

}  // namespace

Jumps::Jumps(Source& out, Memories& memories, const Team& team, const Module& module, bool is_gang)
    : out_(out), memories_(memories), team_(team), is_gang_(is_gang) {
  if (is_gang) std::tie(state_, runs_) = std::pair(out.variable("i32", "state"), out.variable("boolean", "runs"));
  if (!team.calls) return;
  site_ = out.variable("i32", "site");
  for (const ir::Function& function : module.functions) {
    const Text type = out.fresh("Frame");
    const Text frame = out.variable("GLOBAL " + type + '*', function.name);
    Callee& callee =
        callees_.emplace_back(Callee{function, type, frame, out.variable("i64", "depth"), "", {frame + "->"}});
    Declarations* const outer = std::exchange(out.declarations, &callee.members);
    callee.site = out.variable("i32", "site");
    for (const auto& parameter : function.body->arguments)
      callee.parameters.push_back(declare_passed(out, parameter.get()));
    for (const Value* result : function.body->terminator().operands) callee.result = declare_passed(out, result);
    out.declarations = outer;
  }
}

void Jumps::emit_switch(const Text& number, std::string_view label, const std::vector<int64_t>& cases) const {
  out_.block(fmt::format("switch ({})", number), [&] {
    for (const int64_t each : cases) out_.line("case {0}: goto {1}_{0};", each, label);
  });
}

void Jumps::emit_task(const std::function<void()>& task, const Body& function) {
  if (!is_gang_) {
    task();
    return emit_functions(function);
  }
  const Area states = memories_.allocate("i32", team_.tasks() * 4, Memories::Wish::gang, "states");
  out_.line("{} = {}, {} = 1;", state_, has_not_started, runs_);
  out_.all_loop("for (;;)", [&] {
    out_.when_all(runs_, [&] {
      out_.add_all(out_.apart([&] {
        task();
        emit_functions(function);
        out_.ahead([&] { emit_switch(state_, "barrier", barriers_); });
      }));
      out_.line("{} = {};", state_, has_ended);
      out_.line("pause:;");
    });
    out_.add({Statement::Kind::meeting}, [&] { emit_meeting(states); });
  });
}

void Jumps::emit_meeting(const Area& states) const {
  define_fault(out_);
  const Text name = fmt::format("awaited_{}", states.space());
  out_.define(name, fmt::format(awaited, states.space()));
  const Text& table = states.pointer;
  const auto missing = [&](const Text& task) {
    return fmt::format("{}({}, {}, {}, {})", name, table, task, team_.cores, team_.tasks());
  };
  out_.line("if (thread == 0) {}[member] = {};", table, state_);
  out_.line("BARRIER();");
  const Text moves = out_.variable("boolean", "moves"), stuck = out_.variable("i32", "stuck");
  out_.line("{} = 0, {} = -1;", moves, stuck);
  out_.loop(team_.tasks(), false, [&](const Text& task) {
    out_.when(fmt::format("{}[{}] != {}", table, task, has_ended), [&] {
      out_.line("if ({} < 0) {} = 1;", missing(task), moves);
      out_.line("else if ({0} < 0) {0} = {1};", stuck, task);
    });
  });
  out_.line("{} = {} != {} && {} < 0;", runs_, state_, has_ended, missing("member"));
  out_.when(fmt::format("!{} && member == {} && thread == 0 && fault(report, step, {} - {}, task)", moves, stuck,
                        deadlock_site, state_),
            [&] {
              out_.line("report[{}] = task - member + {};", +missing_task, missing("member"));
              out_.line("report[{}] = {}[{}];", +missing_state, table, missing("member"));
            });
  out_.line("BARRIER();");
  out_.line("if (!{}) break;", moves);
}

void Jumps::emit_barrier(const Op& barrier) {
  barriers_.push_back(2 * barrier.attributes[1] + (static_cast<Scope>(barrier.attributes[0]) == Scope::gang ? 1 : 0));
  out_.line("{} = {};", state_, barriers_.back());
  out_.add({Statement::Kind::meeting}, [&] {
    out_.line("goto pause;");
    out_.line("barrier_{}:;", barriers_.back());
  });
}

void Jumps::leave() const {
  if (is_gang_) out_.line("{} = {};", state_, has_ended);
  out_.exit(is_gang_ ? "goto pause;" : "return;");
}

void Jumps::emit_functions(const Body& function) {
  if (callees_.empty()) return;
  out_.line("goto done;");
  Declarations* const outer = out_.declarations;
  for (Callee& callee : callees_) {
    out_.line("enter_{}:;", callee.frame);
    current_ = &callee;
    out_.declarations = &callee.members;
    // The call that is one too many still starts, to report that.
    std::tie(memories_.calls, memories_.call) =
        std::pair(callee.function.depth + 1, fmt::format("({} - 1)", callee.depth));
    const Block& body = *callee.function.body;
    const auto receive = [&](Tiles& tiles) {
      for (size_t index = 0; index < body.arguments.size(); ++index) {
        const Value* parameter = body.argument(index);
        if (parameter->type.is_tile())
          tiles.set(parameter, Registers{callee.parameters[index], passed_layout(parameter)});
        else tiles.areas[parameter] = {.pointer = callee.parameters[index], .parameter = parameter};
      }
    };
    function(body, receive, [&](Tiles& tiles) {
      for (const Value* result : body.terminator().operands) pass(tiles, callee.result, result);
    });
    out_.line("{} = {}, --{}, --{};", site_, callee.site, callee.frame, callee.depth);
    out_.line("goto returning;");
    out_.define(callee.type,
                fmt::format("typedef struct {{\n  {}\n}} {};\n", fmt::join(callee.members.lines, "\n  "), callee.type));
  }
  out_.declarations = outer;
  std::tie(memories_.calls, memories_.call) = std::pair(1, "0");
  out_.line("returning:;");
  emit_switch(site_, "returned", returns_);
  out_.line("done:;");
}

void Jumps::emit_frames() const {
  for (const Callee& callee : callees_) {
    const Area area = memories_.allocate(callee.type, callee.members.bytes * (callee.function.depth + 2),
                                         Memories::Wish::far, "frames");
    out_.line("{} = {}, {} = 0;", callee.frame, area.pointer, callee.depth);
  }
}

void Jumps::emit_call(Tiles& tiles, const Op& call) {
  const Callee& callee =
      *std::ranges::find_if(callees_, [&](const Callee& each) { return each.function.name == call.text; });
  for (size_t index = 0; index < call.operands.size(); ++index) {
    const Value* operand = call.operands[index];
    const Text member = callee.in_next(callee.parameters[index]);
    if (operand->type.is_tile()) pass(tiles, member, operand);
    else
      out_.line("{} = (GLOBAL {}*){};", member, operand->dtype(),
                tiles.areas.at(memory_of(call.operands[index])).pointer);
  }
  returns_.push_back(std::ssize(returns_));
  out_.line("{} = {}, ++{}, ++{};", callee.in_next(callee.site), returns_.back(), callee.frame, callee.depth);
  out_.line("goto enter_{};", callee.frame);
  out_.line("returned_{}:;", returns_.back());
  if (call.results.empty()) return;
  const Registers result = tiles.declare(call.result()->dtype(), passed_layout(call.result()), call.result()->name);
  out_.loop(result.layout.slot_count(), false, [&](const Text& slot) {
    out_.line("{0}[{2}] = {1}[{2}];", result.array, callee.in_next(callee.result), slot);
  });
  tiles.set(call.result(), result);
}

}  // namespace tegula::gpu
