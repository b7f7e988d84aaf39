#include "backends/gpu/printer.hpp"

#include <fmt/ranges.h>

#include <utility>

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
    const Text bounds = team_.blocks > 0 ? fmt::format("{}, {}", team_.consumers() + team_.producers(), team_.blocks)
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
      case Kind::await_kernels:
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
      case Kind::open_rings: return print_open_rings(statement.number);
      case Kind::roles: return print_roles(statement);
      case Kind::tma_load: return print_tma_load(statement);
      case Kind::acquire: return print_acquire(statement.ring);
      case Kind::release: return print_release({kernel_, statement.ring}, statement.number);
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

  // The variables with which a thread goes round a ring that has mbarriers of its own. They are counted up and wrapped,
  // since the time of a division would pass between one iteration's MMAs and the next's.
  struct Cursor {
    Cursor(const Kernel& kernel, size_t index)
        : ring(kernel.rings[index]),
          empty(fmt::format("({} + 8 * {})", ring.full, ring.slots)),
          handover(ring.full + "_handover"),
          next(ring.full + "_next"),
          round(ring.full + "_round"),
          oldest(ring.full + "_oldest"),
          held(ring.full + "_held") {
      for (const Ring& each : kernel.rings) {
        if (each.leader != index) continue;
        bytes += each.bytes;
        is_shared |= each.is_multicast;
      }
    }

    const Ring& ring;
    Text empty, handover;
    Text next, round;        // the slot to take, and the parity of the times round
    Text oldest, held;       // the slot to release, and how many are not released yet
    int64_t bytes = 0;       // of all the rings that it leads
    bool is_shared = false;  // both blocks of a pair must release a slot
  };

  std::vector<Cursor> cursors() const {
    std::vector<Cursor> all;
    for (size_t index = 0; index < kernel_.rings.size(); ++index)
      if (kernel_.rings[index].leader == index) all.emplace_back(kernel_, index);
    return all;
  }

  void advance(const Cursor& cursor) {
    line("if (++{0} == {1}) {0} = 0, {2} ^= 1;", cursor.next, cursor.ring.slots, cursor.round);
  }

  void print_open_rings(int64_t start) {
    for (const Cursor& each : cursors()) {
      const Ring& ring = each.ring;
      line("const u32 {} = shared_start + {};", ring.full, start);
      start += 2 * ring.slots * bytes_of(u64);
      line("u32* const {} = (u32*)(shared + {});", each.handover, std::exchange(start, start + bytes_of(u64)));
      line("u32 {} = 0, {} = 0, {} = 0, {} = 0;", each.next, each.round, each.oldest, each.held);
      line("if (THREAD < {}) expect_arrivals({} + 8 * THREAD, 1), expect_arrivals({} + 8 * THREAD, {});", ring.slots,
           ring.full, each.empty, team_.threads / warp_size * (each.is_shared ? 2 : 1));
    }
    for (size_t index = 0; const Ring& ring : kernel_.rings) {
      if (ring.leader != index++) line("const u32 {} = {};", ring.full, kernel_.rings[ring.leader].full);
      if (ring.is_multicast) line("u32 {}_loader = BLOCK % 2;", ring.full);
    }
  }

  // A producer warpgroup hands most of its registers to the consumers. The shuffle and the election show the compiler
  // that a warp stays together, so that it can keep descriptors and counts in its uniform registers.
  void print_roles(const Statement& roles) {
    const int64_t consumers = team_.consumers();
    const int64_t at_first = registers_in_all / team_.blocks / (consumers + warpgroup_size) / 8 * 8;
    const bool hands_over = team_.producers() == warpgroup_size && at_first < most_registers;
    line("const i32 warp = __shfl_sync(~0U, THREAD / {}, 0);", warp_size);
    block(fmt::format("if (warp >= {})", consumers / warp_size), [&] {
      if (hands_over) line("GIVE_UP_REGISTERS({});", producer_registers);
      block(fmt::format("if (warp == {} && is_elected())", consumers / warp_size), [&] {
        print(roles.body);
        // The other block of a pair signals this one's mbarriers, which must last until then.
        for (const Cursor& each : cursors())
          if (each.is_shared)
            block(fmt::format("for (i32 slot = 0; slot < {}; ++slot)", each.ring.slots), [&] { await_empty(each); });
      });
    });
    block("else", [&] {
      if (hands_over)
        line("TAKE_REGISTERS({});", at_first + (at_first - producer_registers) * warpgroup_size / consumers / 8 * 8);
      print(roles.otherwise);
    });
  }

  // In the first time round, every slot counts as empty.
  void await_empty(const Cursor& cursor) {
    line("await_round({} + 8 * {}, {} ^ 1);", cursor.empty, cursor.next, cursor.round);
    advance(cursor);
  }

  // Says whether the ring has mbarriers of its own.
  bool name_turn(size_t index) {
    const Ring& ring = kernel_.rings[index];
    line("const u32 {} = {};", ring.turn,
         ring.leader == index ? Cursor(kernel_, index).next : kernel_.rings[ring.leader].turn);
    return ring.leader == index;
  }

  // The blocks of a pair take turns to load for both.
  void print_tma_load(const Statement& load) {
    const Ring& ring = kernel_.rings[load.ring];
    if (name_turn(load.ring)) {
      const Cursor cursor(kernel_, load.ring);
      await_empty(cursor);
      line("expect_bytes({} + 8 * {}, {});", ring.full, ring.turn, cursor.bytes);
    }
    block(ring.is_multicast ? fmt::format("if ({}_loader ^= 1)", ring.full) : "", load.body);
  }

  void print_acquire(size_t ring) {
    if (!name_turn(ring)) return;
    const Cursor cursor(kernel_, ring);
    line("await_round({} + 8 * {}, {});", cursor.ring.full, cursor.next, cursor.round);
    line("++{};", cursor.held);
    advance(cursor);
  }

  void print_release(const Cursor& cursor, int64_t kept) {
    block(fmt::format("if ({} > {})", cursor.held, kept), [&] {
      const Text barrier = fmt::format("{} + 8 * {}", cursor.empty, cursor.oldest);
      line("__syncwarp();");
      if (cursor.is_shared) line("if (thread % 32 < 2) arrive_in_block(thread % 32, {});", barrier);
      else line("if (thread % 32 == 0) arrive({});", barrier);
      line("--{};", cursor.held);
      line("if (++{0} == {1}) {0} = 0;", cursor.oldest, cursor.ring.slots);
    });
  }

  // A task takes over each ring where the one before has left it.
  void print_take_turn() {
    if (team_.turns == 1) return line("meet({} + warpgroup, {});", turn_barrier, team_.consumers());
    block("if (task != BLOCK)", [&] {
      line("meet({} + member, {});", turn_barrier, team_.consumers());
      for (const Cursor& each : cursors()) {
        line("{} = __shfl_sync(~0U, {}[member], 0);", each.next, each.handover);
        line("{0} = {1} % 2, {2} = {1} /= 2;", each.round, each.next, each.oldest);
      }
    });
  }

  void print_pass_turn() {
    if (team_.turns == 1) return line("signal_to({} - warpgroup, {});", turn_barrier + 1, team_.consumers());
    block("if (task + BLOCKS < tasks)", [&] {
      for (const Cursor& each : cursors())
        line("if (thread == 0) {}[1 - member] = 2 * {} + {};", each.handover, each.next, each.round);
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
