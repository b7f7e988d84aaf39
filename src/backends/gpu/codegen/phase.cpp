// A phase is a kernel, and a task a block of threads; or, in a gang, a part of one.

#include "backends/gpu/codegen/phase.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/body.hpp"
#include "backends/gpu/codegen/ops.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/warp_specialisation.hpp"
#include "passes/facts.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t most_threads = 256;

size_t word_of(const Module& module, const Op& query) {
  const Value* view = query.operands[0];
  return runtime::first_word(module, argument_index(view)) + 1 +
         (query.code == Opcode::stride ? view->type.rank() : 0) + query.attributes[0];
}

bool is_query(const Op& op) { return op.code == Opcode::extent || op.code == Opcode::stride; }

Team team_for(const Dialect& dialect, const Op& phase) {
  Team team;
  team.calls = passes::holds(phase.region(), [](const Op& op) { return op.code == Opcode::call; });
  team.has_producer = passes::holds(phase.region(), [](const Op& op) { return op.code == Opcode::fetch; });
  team.jumps = team.calls || !phase.attributes.empty();
  if (!phase.attributes.empty())
    std::tie(team.clusters, team.cores) = std::pair(phase.attributes[0], phase.attributes[1]);
  if (team.tasks() > dialect.most_threads)
    fail(ErrorKind::device, phase.location,
         "a gang of {} x {} cores does not fit in one of this GPU's blocks, of {} threads", team.clusters, team.cores,
         dialect.most_threads);
  // Only a warp can wait for its own threads while the block's others are elsewhere.
  if (!team.jumps) team.threads = threads_for(dialect, phase);
  else if (!team.calls && dialect.is_cuda() && team.tasks() * warp_size <= dialect.most_threads)
    team.threads = warp_size;
  return team;
}

// The shared memory that scratches must leave for the tensor cores.
int64_t operand_bytes(const Dialect& dialect, const Op& phase) {
  int64_t slots = 0, staged = 0;
  walk(phase.region(), [&](const Op& op) {
    if (op.code == Opcode::scratch && is_slot(op.result())) {
      const Shape& shape = op.result()->shape();
      slots += shape[0] * most_operand_bytes(Type::tile(op.result()->dtype(), {shape.begin() + 1, shape.end()}));
    }
    if (op.code == Opcode::mma && suits_tensor_cores(dialect, op))
      staged =
          std::max(staged, most_operand_bytes(op.operands[0]->type) + most_operand_bytes(op.operands[1]->type) + 1024);
  });
  return slots + staged;
}

// The elements in 16 bytes, of the narrowest type that is read or written.
int64_t longest_run(const Op& phase) {
  const auto is_narrow = [](const Op& op) {
    return op.code == Opcode::window && !op.result()->shape().empty() && size_of(op.result()->dtype()) < 4;
  };
  return passes::holds(phase.region(), is_narrow) ? 8 : 4;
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
  Text rest = "task";
  for (size_t axis = phase.operands.size(); axis-- > 0;) {
    const Text& count = tiles.single(phase.operands[axis]);
    // A count that is known to be 0 launches nothing, but must still compile.
    const Text divisor = known(count) == 0 ? "1" : count;
    tiles.set(phase.region().argument(axis),
              tiles.out.let(i64, axis == 0 ? rest : fmt::format("(u64){} % {}", rest, divisor), "index"));
    if (axis > 0) rest = tiles.out.let(i64, fmt::format("(u64){} / {}", rest, divisor), "rest");
  }
}

}  // namespace

// As many as the tensor cores like. Otherwise two warps share the largest tile until each thread has 32 elements, which
// keeps several loads in flight, and most reductions within a warp.
int64_t threads_for(const Dialect& dialect, const Op& phase) {
  const auto rounded = [](int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); };
  int64_t elements = 1, for_products = 0, tallest = 0, products = 0;
  walk(phase.region(), [&](const Op& op) {
    for (const Value* operand : op.operands)
      if (operand->type.is_tile()) elements = std::max(elements, element_count(operand->shape()));
    if (op.code != Opcode::mma || !suits_tensor_cores(dialect, op)) return;
    const int64_t columns = op.result()->shape().back(), rows = rounded(element_count(op.result()->shape()) / columns);
    const int64_t sums = rows * rounded(columns);
    for_products = std::max({for_products, std::min(std::max(2 * rows, sums / 8), warpgroup_size), sums / 128,
                             warp_size, rows >= 64 && columns > 128 ? most_threads : 0});
    tallest = std::max(tallest, rows);
    ++products;
  });
  // One warpgroup leaves room for a second block. Several products need the registers of two.
  if (products > 1) for_products = std::max(for_products, std::min(2 * tallest, most_threads));
  if (for_products > 0) return for_products;
  const auto limit = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(most_threads, dialect.most_threads)));
  return elements == 1
             ? 1
             : std::min(std::max({std::min(rounded(elements) / 4, 2 * warp_size), rounded(elements) / 32, warp_size}),
                        limit);
}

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

void emit_phase(Source& out, const Module& module, const Op& phase, Program& program) {
  const Team team = team_for(out.dialect, phase);
  Declarations declarations;
  out.declarations = team.jumps ? &declarations : nullptr;
  Memories memories(out, module, team, team.jumps ? 0 : operand_bytes(out.dialect, phase));
  Jumps jumps(out, memories, team, module, !phase.attributes.empty());
  const Uses uses(module, phase.region());
  Tiles tiles(out, memories, team, uses, longest_run(phase));
  Body body(tiles, jumps);

  KernelParameters parameters = receive(tiles, module, program);
  if (team.has_producer)
    for (const Text& tensor_map : open_rings(tiles, module, phase, program)) parameters.push_back({tensor_map});
  const auto await_earlier_kernels = [&] {
    if (out.dialect.starts_early())
      out.line(R"(asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");)");
    if (!out.dialect.is_timed || !out.dialect.is_cuda()) return;
    out.line(
        R"(if (BLOCK == 0 && THREAD == 0) asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(starts[start_index]));)");
    out.block("if (host_starts)", [&] {
      out.line("__syncthreads();");
      out.line("for (i64 each = THREAD; each <= start_index; each += blockDim.x) host_starts[each] = starts[each];");
      out.line("return;");
    });
  };
  await_earlier_kernels();
  for (const auto& op : module.kernel.body->ops)
    if (op->info().effect == Effect::none) body.emit(*op);
  const Text head = fmt::format("for (i64 task = {}; task < tasks; task += {})",
                                plus(times("(i64)BLOCK", team.tasks()), team.tasks() > 1 ? "member" : "0"),
                                times("(i64)BLOCKS", team.tasks()));
  const auto task = [&] {
    unravel_task(tiles, phase);
    body.emit(phase.region());
    if (std::ranges::any_of(memories.pending(), [](const auto& access) { return access.area.parameter == nullptr; }))
      memories.barrier();
    else memories.close_since(0);
  };
  const auto produce = [&] {
    const Body::Ops ops = producer_ops(phase);
    Tiles own = tiles;
    out.block(head, [&] {
      unravel_task(own, phase);
      Body(own, jumps, &ops).emit(phase.region());
    });
    memories.restore({});
  };
  const auto function = [&](const Block& block, const std::function<void(Tiles&)>& begin,
                            const std::function<void(Tiles&)>& end) {
    const Uses own_uses(module, block);
    Tiles own(out, memories, team, own_uses, 1);
    begin(own);
    Body(own, jumps).emit(block);
    end(own);
    own.end_op();
  };
  const auto consume = [&] { out.block(head, [&] { jumps.emit_task(task, function); }); };
  int64_t blocks = 1;  // that are to fit in a multiprocessor
  out.apart([&] {
    if (team.has_producer) blocks = emit_roles(tiles, produce, consume);
    else consume();
    out.ahead([&] { jumps.emit_frames(); });
  });

  PhaseShape& shape = program.phases.emplace_back(PhaseShape{
      team.threads * team.tasks(), team.tasks(), memories.bytes(true), round_up(memories.bytes(false), 256)});
  if (team.has_producer) {
    shape.threads += warpgroup_size;
    shape.resident = shape.shared_bytes <= out.dialect.shared_bytes_of_two() ? blocks : 1;
  }
  const Text bounds = team.has_producer ? fmt::format("{}, {}", shape.threads, blocks) : std::to_string(shape.threads);
  const Text statements = out.take();
  const Texts declared = declare(out, parameters, shape);
  if (shape.shared_bytes > 0) out.line("SHARED_BYTES(shared, {});", shape.shared_bytes);
  if (shape.workspace_bytes > 0)
    out.line("GLOBAL u8* const workspace = workspaces + BLOCK * {}L;", shape.workspace_bytes);
  out.line("const i32 thread = THREAD % {0}, member = THREAD / {0};", team.threads);
  // The shuffle shows the compiler that a warp's threads agree on it.
  if (out.dialect.has_warpgroups() && team.threads >= warpgroup_size)
    out.line("const i32 warpgroup = {};", team.threads == warpgroup_size ? "0" : "__shfl_sync(~0U, thread / 128, 0)");
  if (program.reports) {
    await_earlier_kernels();
    out.line("if (report[{0}] != 0 && report[{0}] != step) return;  // an earlier phase failed", +fault_step);
  }
  program.code +=
      fmt::format("\nKERNEL({}) void {}({}) {{\n{}{}{}}}\n", bounds, phase_symbol(program.phases.size() - 1),
                  fmt::join(declared, ", "), out.take(), declarations.lines, statements);
  program.reports |=
      team.jumps || passes::holds(phase.region(), [](const Op& op) {
        return op.info().family == Family::report || (op.code == Opcode::scratch && !op.operands.empty());
      });
  out.declarations = nullptr;
}

}  // namespace tegula::gpu
