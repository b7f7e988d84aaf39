// A phase is a kernel, and a task a block of threads; or, in a gang, a part of one.

#include "backends/gpu/codegen/phase.hpp"

#include <algorithm>

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/body.hpp"
#include "backends/gpu/codegen/team.hpp"
#include "backends/gpu/matmul/mma.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/warp_specialisation.hpp"
#include "passes/facts.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

size_t word_of(const Module& module, const Op& query) {
  const Value* view = query.operands[0];
  return runtime::first_word(module, argument_index(view)) + 1 +
         (query.code == Opcode::stride ? view->type.rank() : 0) + query.attributes[0];
}

bool is_query(const Op& op) { return op.code == Opcode::extent || op.code == Opcode::stride; }

// The shared memory that scratches must leave for the tensor cores.
int64_t operand_bytes(const Dialect& dialect, const Op& phase) {
  int64_t slots = 0, staged = 0;
  walk(phase.region(), [&](const Op& op) {
    if (op.code == Opcode::scratch && is_slot(op.result())) {
      const Shape& shape = op.result()->shape();
      slots += shape[0] * most_operand_bytes(Type::tile(op.result()->dtype(), {shape.begin() + 1, shape.end()}));
    }
    if (op.code == Opcode::mma && takes_operands(dialect, op))
      staged =
          std::max(staged, most_operand_bytes(op.operands[0]->type) + most_operand_bytes(op.operands[1]->type) + 1024);
  });
  return slots + staged;
}

struct KernelParameter {
  Text declaration;
  bool is_number = false;
};
using KernelParameters = std::vector<KernelParameter>;

KernelParameters receive(Tiles& tiles, const Module& module, const Program& program) {
  Source& out = tiles.out;
  KernelParameters parameters;
  const auto add_number = [&](const Text& name) { parameters.push_back({"i64 " + name, true}); };
  // An OpenCL buffer has no address, so an offset follows it.
  const auto add_memory = [&](std::string_view type, const Text& name) {
    parameters.push_back({fmt::format("{}{}* {}", out.dialect.is_cuda() ? "" : "GLOBAL ", type, name)});
    if (!out.dialect.is_cuda()) add_number(name + "_offset");
  };
  for (size_t index = 0; index < module.parameters.size(); ++index) {
    const Value* parameter = module.kernel.body->argument(index);
    const Text name = out.fresh(parameter->name.empty() ? "argument" : parameter->name);
    const DType type = parameter->dtype();
    if (!parameter->type.is_view()) {
      add_number(name);
      tiles.set(parameter, out.let(type, from_bits(name, type), parameter->name));
    } else if (out.dialect.is_cuda()) {
      // A load through a restricted pointer could be moved ahead of the wait for the kernel before.
      const Text restricts = out.dialect.starts_early() ? "" : "__restrict__ ";
      if (is_only_read(module, parameter)) add_memory(fmt::format("const {}", type), restricts + name);
      else add_memory(name_of(type), name);
      tiles.areas[parameter] = {.pointer = name, .parameter = parameter};
    } else {
      add_memory("u8", name);
      const Text pointer = fmt::format("GLOBAL {}*", type);
      tiles.areas[parameter] = {
          .pointer = out.let(pointer, fmt::format("({0})({1} + {1}_offset)", pointer, name), parameter->name),
          .parameter = parameter};
    }
  }
  for (const Argument& argument : std::span(program.arguments).subspan(module.parameters.size()))
    add_number(fmt::format("word{}", argument.word));
  walk(*module.kernel.body, [&](const Op& op) {
    if (is_query(op)) tiles.set(op.result(), fmt::format("word{}", word_of(module, op)));
  });
  add_number("tasks");
  add_memory("u8", "workspaces");
  add_memory("i64", "report");
  add_number("step");
  if (out.dialect.starts_early()) add_number("order");
  if (out.dialect.is_timed && out.dialect.is_cuda()) {
    add_memory("i64", "starts");
    add_number("start_index");
    add_memory("i64", "host_starts");
  }
  return parameters;
}

// Gives the kernel's list of parameters. Where a device cannot take so many, this writes the lines that read the
// numbers from a table instead.
Texts declare(Source& out, const KernelParameters& parameters, PhaseShape& shape) {
  const int64_t most = out.dialect.most_parameters;
  shape.has_number_table = !out.dialect.is_cuda() && std::ssize(parameters) > most;
  Texts declarations;
  for (int64_t place = 0; const auto& [declaration, is_number] : parameters) {
    if (is_number && shape.has_number_table) out.line("const {} = numbers[{}];", declaration, place++);
    else declarations.push_back(declaration);
  }
  if (!shape.has_number_table) return declarations;
  declarations.emplace_back("GLOBAL const i64* numbers");
  // Some drivers take more buffers than they promise to, so it is for the driver to refuse.
  return declarations;
}

void unravel_task(Tiles& tiles, const Op& phase) {
  const bool are_few =
      task_count(phase).value_or(std::numeric_limits<int64_t>::max()) <= std::numeric_limits<int32_t>::max();
  const DType type = are_few ? u32 : u64;
  Text rest = "task";
  for (size_t axis = phase.operands.size(); axis-- > 0;) {
    const Text& count = tiles.single(phase.operands[axis]);
    // A count that is known to be 0 launches nothing, but must still compile.
    const Text divisor = known(count) == 0 ? "1" : count;
    tiles.set(phase.region().argument(axis),
              tiles.out.let(i64, axis == 0 ? rest : fmt::format("({}){} % {}", type, rest, divisor), "index"));
    if (axis > 0) rest = tiles.out.let(i64, fmt::format("({}){} / {}", type, rest, divisor), "rest");
  }
}

constexpr std::string_view wait_for_grids = R"(asm volatile("griddepcontrol.wait;" ::: "memory");)";

constexpr std::string_view start_next_grid = R"(asm volatile("griddepcontrol.launch_dependents;" ::: "memory");)";

// If the next kernel is independent, this one lets it start only once all that it depends on itself is complete. So an
// independent kernel need not wait, and its blocks fill the multiprocessors that the one before has no more work for.
// The fence empties the first-level cache, as the wait would have.
void await_earlier_kernels(Source& out) {
  if (out.dialect.starts_early()) {
    out.line(R"(if (order & {}) asm volatile("fence.acq_rel.gpu;" ::: "memory");)", +Order::independent);
    out.line("else {}", wait_for_grids);
    out.line("{}", start_next_grid);
  }
  if (!out.dialect.is_timed || !out.dialect.is_cuda()) return;
  out.line(R"(if (BLOCK == 0 && THREAD == 0) asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(starts[start_index]));)");
  out.block("if (host_starts)", [&] {
    out.line("__syncthreads();");
    out.line(
        "for (i64 each = THREAD; BLOCK == 0 && each <= start_index; each += blockDim.x) host_starts[each] = "
        "starts[each];");
    out.line("return;");
  });
}

// What all else builds on. Where tasks take turns, `member` says which of the two a thread has.
void begin_kernel(Source& out, const Team& team, const PhaseShape& shape, bool follows_checks) {
  if (out.dialect.starts_early()) out.line("if (order & {}) {}", +Order::next_waits, start_next_grid);
  if (shape.shared_bytes > 0) out.line("SHARED_BYTES(shared, {});", shape.shared_bytes);
  if (shape.workspace_bytes > 0)
    out.line("GLOBAL u8* const workspace = workspaces + BLOCK * {}L;", shape.workspace_bytes);
  // A shuffle shows the compiler that a warp's threads agree on a value.
  out.line(
      "const i32 thread = THREAD % {}, member = {};", team.threads,
      fmt::format(fmt::runtime(team.turns > 1 ? "__shfl_sync(~0U, THREAD / {}, 0)" : "THREAD / {}"), team.threads));
  if (out.dialect.has_warpgroups() && team.threads >= warpgroup_size)
    out.line("const i32 warpgroup = {};", team.threads == warpgroup_size ? "0" : "__shfl_sync(~0U, thread / 128, 0)");
  // Nor can it then work this address out again in each iteration, from a special register that is slow to read.
  if (out.dialect.has_warpgroups() && team.threads >= warpgroup_size && shape.shared_bytes > 0)
    out.line("const u32 shared_start = __shfl_sync(~0U, shared_address(shared), 0);");
  if (!follows_checks) return;
  await_earlier_kernels(out);
  out.line("if ({1}report[{0}] != 0 && report[{0}] != step) return;  // an earlier phase failed", +fault_step,
           out.dialect.is_cuda() ? "report && " : "");
}

Text tasks_head(const Team& team, bool is_producer) {
  const int64_t turns = is_producer ? 1 : team.turns;
  const Text own = turns > 1 ? "member * (i64)BLOCKS" : team.tasks() > 1 ? "member" : "0";
  return fmt::format("for (i64 task = {}; task < tasks; task += {})", plus(times("(i64)BLOCK", team.tasks()), own),
                     times("(i64)BLOCKS", team.tasks() * turns));
}

void emit_tasks(Tiles& tiles, Jumps& jumps, const Op& phase, const Ops& of_producer) {
  Source& out = tiles.out;
  const Team& team = tiles.team;
  const auto task = [&] {
    unravel_task(tiles, phase);
    Body(tiles, jumps).emit(phase.region());
  };
  const auto function = [&](const Block& block, const std::function<void(Tiles&)>& begin,
                            const std::function<void(Tiles&)>& end) {
    const Uses own_uses(tiles.uses.module(), block);
    Tiles own(out, tiles.memories, team, own_uses, 1);
    begin(own);
    Body(own, jumps).emit(block);
    end(own);
    own.end_op();
  };
  const auto produce = [&] {
    Tiles own = tiles;
    out.add({Statement::Kind::tasks, tasks_head(team, true)}, [&] {
      unravel_task(own, phase);
      Body(own, jumps, &of_producer).emit(phase.region());
    });
  };
  const auto consume = [&] {
    out.add({Statement::Kind::tasks, tasks_head(team, false)}, [&] { jumps.emit_task(task, function); });
  };
  out.add_all(out.apart([&] {
    if (team.has_producer) out.add({Statement::Kind::roles}, produce, consume);
    else consume();
    out.ahead([&] { jumps.emit_frames(); });
  }));
}

}  // namespace

std::vector<Argument> arguments_of(const Module& module) {
  std::vector<Argument> arguments;
  for (const auto& parameter : module.kernel.body->arguments)
    arguments.push_back({runtime::first_word(module, arguments.size()), parameter->type.is_view(), parameter->dtype()});
  walk(*module.kernel.body, [&](const Op& op) {
    if (is_query(op) && std::ranges::count(arguments, word_of(module, op), &Argument::word) == 0)
      arguments.push_back({word_of(module, op)});
  });
  return arguments;
}

Kernel lower_phase(Source& out, const Module& module, const Op& phase, Program& program) {
  const auto has = [&](const auto& wanted) { return passes::holds(phase.region(), wanted); };
  Kernel kernel{.module = &module,
                .name = program.symbol(program.phases.size()),
                .team = team_for(out.dialect, phase, has([](const Op& op) { return op.code == Opcode::fetch; }))};
  Team& team = kernel.team;
  const Ops of_producer = team.has_producer ? producer_ops(module, phase) : Ops();
  const Ops shared = fetches_to_share(out.dialect, phase, of_producer);
  team.is_paired = !shared.empty();

  Declarations declarations;
  out.declarations = team.jumps ? &declarations : nullptr;
  Memories memories(out, team, team.jumps ? 0 : operand_bytes(out.dialect, phase));
  Jumps jumps(out, memories, team, module, !phase.attributes.empty());
  const Uses uses(module, phase.region());
  Tiles tiles(out, memories, team, uses, longest_run(phase));
  const KernelParameters parameters = receive(tiles, module, program);
  if (team.has_producer) open_rings(tiles, phase, shared, kernel, program);
  for (const auto& op : module.kernel.body->ops)
    if (op->info().effect == Effect::none) Body(tiles, jumps).emit(*op);
  out.add({Statement::Kind::await_kernels}, [&] { await_earlier_kernels(out); });
  emit_tasks(tiles, jumps, phase, of_producer);
  // The next kernel waits only for this one, whose end must therefore imply that of those beside it.
  if (out.dialect.starts_early())
    out.line("if ((order & {}) && BLOCK == 0 && THREAD == 0) {}", +Order::independent, wait_for_grids);
  out.declarations = nullptr;

  while (team.blocks > 1 && memories.bytes(true) > out.dialect.shared_bytes_of(team.blocks)) --team.blocks;
  PhaseShape& shape = program.phases.emplace_back(PhaseShape{.threads = team.consumers() + team.producers(),
                                                             .tasks = team.tasks(),
                                                             .shared_bytes = memories.bytes(true),
                                                             .workspace_bytes = round_up(memories.bytes(false), 256),
                                                             .cluster = team.is_paired ? 2 : 1});
  if (team.has_producer) shape.resident = team.blocks;
  kernel.has_workspace = shape.workspace_bytes > 0;

  // Only now is it known what must come first.
  Statements statements = out.take();
  const Texts declared = declare(out, parameters, shape);
  kernel.parameters.insert(kernel.parameters.begin(), declared.begin(), declared.end());
  begin_kernel(out, team, shape, program.reports);
  for (const Text& declaration : declarations.lines) out.line("{}", declaration);
  out.add_all(std::move(statements));
  kernel.body = out.take();

  program.prints |= has([](const Op& op) { return op.code == Opcode::print; });
  program.reports |=
      team.jumps || has([](const Op& op) {
        return op.info().family == Family::report || (op.code == Opcode::scratch && !op.operands.empty());
      });
  return kernel;
}

}  // namespace tegula::gpu
