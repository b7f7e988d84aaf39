#include "backends/gpu/printer.hpp"

#include <fmt/ranges.h>

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

constexpr int64_t registers_in_all = 1 << 16, most_registers = 255, producer_registers = 40;
// Named barriers. 0 is the whole block's, and each of these is the first of two.
constexpr int task_barrier = 1, turn_barrier = 3;

class Printer {
 public:
  Printer(const Kernel& kernel, const Dialect& dialect) : kernel_(kernel), team_(kernel.team), dialect_(dialect) {}

  Text print() && {
    const Text bounds = team_.has_producer ? fmt::format("{}, {}", team_.consumers() + team_.producers(), team_.blocks)
                                           : std::to_string(team_.consumers());
    block(fmt::format("KERNEL({}) {}void {}({})", bounds, team_.is_paired ? "__cluster_dims__(2, 1, 1) " : "",
                      kernel_.name, fmt::join(kernel_.parameters, ", ")),
          [&] { print(kernel_.body); });
    return '\n' + text_;
  }

 private:
  template <class... Values>
  void line(fmt::format_string<Values...> format, const Values&... values) {
    text_.append(2 * depth_, ' ').append(fmt::vformat(format, fmt::make_format_args(values...))) += '\n';
  }

  void block(const Text& head, const std::function<void()>& body) {
    line("{}{}{{", head, head.empty() ? "" : " ");
    ++depth_;
    body();
    --depth_;
    line("}}");
  }

  void block(const Text& head, const Statements& body) {
    block(head, [&] { print(body); });
  }

  void print(const Statements& statements) {
    for (const Statement& statement : statements) print(statement);
  }

  void print(const Statement& statement) {
    switch (statement.kind) {
      case Kind::code:
      case Kind::exit: return line("{}", statement.text);
      case Kind::access:
      case Kind::meeting:
      case Kind::copy: return print(statement.body);
      case Kind::loop:
        if (team_.has_producer) line("#pragma unroll 1");
        [[fallthrough]];
      case Kind::scope:
      case Kind::tasks: return block(statement.text, statement.body);
      case Kind::branch:
        block(fmt::format("if ({})", statement.text), statement.body);
        if (!statement.otherwise.empty()) block("else", statement.otherwise);
        return;
      case Kind::barrier: return print_barrier();
      case Kind::await_copies:
        line("wait_for_all_but({});", statement.text);
        if (dialect_.has_warpgroups()) line("show_to_async_proxy();");
        return;
      case Kind::mma:
        pin(statement.sums);
        line("begin_mmas();");
        print(statement.body);
        return line("commit_mmas();");
      case Kind::await_mmas: line("AWAIT_MMAS_BUT({});", statement.number); return pin(statement.sums);
      case Kind::roles: return print_roles(statement);
      case Kind::tma_load: return print_tma_load(statement, kernel_.rings[statement.ring]);
      case Kind::acquire: return print_acquire(kernel_.rings[statement.ring]);
      case Kind::release: return print_release(kernel_.rings[statement.ring], statement.number);
      case Kind::take_turn: return print_take_turn();
      case Kind::pass_turn: return print_pass_turn();
    }
  }

  void print_barrier() {
    if (team_.has_producer)
      line("meet({}, {});", plus(std::to_string(task_barrier), team_.turns > 1 ? "member" : "0"), team_.threads);
    else if (team_.threads == warp_size && dialect_.is_cuda()) line("__syncwarp();");
    else line("BARRIER();");
  }

  void pin(const std::vector<Registers>& all) {
    for (const Registers& sums : all) line("pin({});", sums.array);
  }

  // A producer warpgroup hands most of its registers to the consumers.
  void print_roles(const Statement& roles) {
    const int64_t consumers = team_.consumers();
    const int64_t at_first = registers_in_all / team_.blocks / (consumers + warpgroup_size) / 8 * 8;
    const bool hands_over = team_.producers() == warpgroup_size && at_first < most_registers;
    block(fmt::format("if (THREAD >= {})", consumers), [&] {
      if (hands_over) line("GIVE_UP_REGISTERS({});", producer_registers);
      block(fmt::format("if (THREAD == {})", consumers), [&] {
        print(roles.body);
        // The other block of a pair signals this one's mbarriers, which must last until then.
        for (const Ring& ring : kernel_.rings)
          if (ring.is_multicast)
            line("for (i32 slot = 0; slot < {0}; ++slot, ++{1}) await_round({2} + {1} % {0}, {1} / {0} + 1);",
                 ring.slots, ring.taken, ring.empty);
      });
    });
    block("else", [&] {
      if (hands_over)
        line("TAKE_REGISTERS({});", at_first + (at_first - producer_registers) * warpgroup_size / consumers / 8 * 8);
      print(roles.otherwise);
    });
  }

  // The counts would wrap only after 2^32 loads by one block. The blocks of a pair take turns to load for both.
  void print_tma_load(const Statement& load, const Ring& ring) {
    line("const u32 {} = {} % {};", ring.turn, ring.taken, ring.slots);
    line("await_round({} + {}, {}++ / {} + 1);", ring.empty, ring.turn, ring.taken, ring.slots);
    line("expect_bytes({} + {}, {});", ring.full, ring.turn, ring.bytes);
    block(ring.is_multicast ? fmt::format("if ({} % 2 == BLOCK % 2)", ring.taken) : "", load.body);
  }

  void print_acquire(const Ring& ring) {
    line("const u32 {} = {} % {};", ring.turn, ring.taken, ring.slots);
    line("await_round({} + {}, {}++ / {});", ring.full, ring.turn, ring.taken, ring.slots);
  }

  void print_release(const Ring& ring, int64_t kept) {
    block(fmt::format("if ({} - {} > {})", ring.taken, ring.released, kept), [&] {
      const Text barrier = fmt::format("{} + {} % {}", ring.empty, ring.released, ring.slots);
      line("__syncwarp();");
      if (ring.is_multicast) line("if (thread % 32 < 2) arrive_in_block(thread % 32, {});", barrier);
      else line("if (thread % 32 == 0) arrive({});", barrier);
      line("++{};", ring.released);
    });
  }

  // A task takes over each ring where the one before has left it.
  void print_take_turn() {
    if (team_.turns == 1) return line("meet({} + warpgroup, {});", turn_barrier, team_.consumers());
    block("if (task != BLOCK)", [&] {
      line("meet({} + member, {});", turn_barrier, team_.consumers());
      for (size_t index = 0; const Ring& ring : kernel_.rings)
        line("{} = {} = {}[{} + member];", ring.taken, ring.released, kernel_.handover, 2 * index++);
    });
  }

  void print_pass_turn() {
    if (team_.turns == 1) return line("signal_to({} - warpgroup, {});", turn_barrier + 1, team_.consumers());
    block("if (task + BLOCKS < tasks)", [&] {
      for (size_t index = 0; const Ring& ring : kernel_.rings)
        line("if (thread == 0) {}[{} - member] = {};", kernel_.handover, 2 * index++ + 1, ring.taken);
      line("signal_to({} - member, {});", turn_barrier + 1, team_.consumers());
    });
  }

  const Kernel& kernel_;
  const Team& team_;
  const Dialect& dialect_;
  Text text_;
  size_t depth_ = 0;
};

}  // namespace

Text print(const Kernel& kernel, const Dialect& dialect) { return Printer(kernel, dialect).print(); }

}  // namespace tegula::gpu
