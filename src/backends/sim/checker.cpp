#include "backends/sim/checker.hpp"

#include <algorithm>

#include "backends/interp/gang.hpp"
#include "backends/sim/chip.hpp"

namespace tegula::sim {
namespace {

using Kind = Access::Kind;

// Calls `visit` for each run of bytes that lie side by side.
void for_each_range(const interp::Pieces& pieces, int64_t element_bytes, const auto& visit) {
  for (const interp::Piece& piece : pieces) {
    if (piece.first == nullptr) continue;
    const bool is_one_run = piece.stride == element_bytes || piece.stride == 0;
    const int64_t length = piece.stride == element_bytes ? piece.count * element_bytes : element_bytes;
    for (int64_t run = 0; run < (is_one_run ? 1 : piece.count); ++run) {
      const auto begin = std::bit_cast<std::uintptr_t>(piece.first + run * piece.stride);
      visit(ByteRange{begin, begin + static_cast<std::uintptr_t>(length)});
    }
  }
}

std::string line_text(const ir::Op& op) { return fmt::format("{}:{}", op.location.file, op.location.line); }

std::string seat_text(const Seat& seat) {
  return fmt::format("task {}, on core {} of cluster {}", seat.task, seat.core, seat.cluster);
}

std::string op_text(const ir::Op& op, const Strand& strand) {
  const bool is_in_async = strand.asynchronous != nullptr && strand.asynchronous != &op;
  return fmt::format("the {}{} at {} ({})", is_in_async ? "asynchronous " : "", op.info().name, line_text(op),
                     seat_text(strand.seat));
}

std::string bytes_text(ByteRange range, const interp::Memory& memory) {
  const auto lowest = std::bit_cast<std::uintptr_t>(memory.lowest_byte());
  return fmt::format("bytes {} to {} of {}", range.begin - lowest, range.end - 1 - lowest, memory_text(memory.value));
}

std::string_view verb(Kind kind) { return kind == Kind::read ? "reads" : kind == Kind::write ? "writes" : "updates"; }

std::string_view why_unordered(const Strand& earlier, const Strand& now, bool in_own_memory) {
  if (in_own_memory || earlier.seat.task == now.seat.task) return "no wait or token puts that one first";
  if (earlier.seat.gang != now.seat.gang) return "nothing orders two tasks of a phase, unless they share a gang";
  if (earlier.asynchronous != nullptr) return "that one must be waited for, and then both tasks must pass a barrier";
  return earlier.seat.cluster == now.seat.cluster ? "no barrier lies between them"
                                                  : "no barrier over the gang lies between them";
}

}  // namespace

std::string memory_text(const ir::Value* memory) {
  if (memory->op == nullptr) return fmt::format("argument {}", ir::argument_index(memory) + 1);
  const ir::Op& scratch = *memory->op;
  return fmt::format("the {} Scratch {} made at {} (address {})", space_name(static_cast<Space>(scratch.attributes[0])),
                     ir::Type::tile(memory->dtype(), memory->shape()), line_text(scratch), scratch.attributes[1]);
}

Error fault_of(const runtime::Launch& launch, const Seat& seat, const ir::Op& op, std::string_view kind,
               std::string_view text) {
  return {
      ErrorKind::fault,
      fmt::format("{} {}: this {} ({}) {}", interp::launch_name(launch), kind, op.info().name, seat_text(seat), text),
      std::string(op.location.file), op.location.line};
}

LaunchChecker::LaunchChecker(const runtime::Launch& launch, const ir::Module& module, int clusters)
    : launch_(launch), module_(module), clusters_(static_cast<size_t>(clusters)) {
  const auto& parameters = module.kernel.body->arguments;
  for (size_t index = 0; index < parameters.size(); ++index)
    for (size_t other = 0; other < parameters.size(); ++other)
      if (module.parameters[other].access != ir::Access::in &&
          module.parameters[other].overlap_group == module.parameters[index].overlap_group)
        watched_[parameters[index].get()] = module.parameters[index].access;
}

void LaunchChecker::throw_postponed() const {
  if (postponed_) std::rethrow_exception(postponed_);
}

void LaunchChecker::require_outputs_written(const interp::Interpreter& host) const {
  for (const auto& parameter : module_.kernel.body->arguments) {
    if (module_.parameters[ir::argument_index(parameter.get())].access != ir::Access::out) continue;
    const interp::View& view = host.view(parameter.get());
    interp::Pieces pieces;
    view.block({}, view.extents(), pieces);
    ByteRange first_gap;
    std::uintptr_t unwritten = 0;
    Access nearest;  // the write before the first gap, or else the one after it
    for_each_range(pieces, view.memory().element_bytes, [&](ByteRange range) {
      arguments_.visit(range, [&](ByteRange part, const History& history) {
        if (history.write.strand != nullptr) {
          if (unwritten == 0 || nearest.strand == nullptr) nearest = history.write;
          return;
        }
        if (unwritten == 0) first_gap = part;
        unwritten += part.end - part.begin;
      });
    });
    if (unwritten == 0) continue;
    fail(ErrorKind::fault, nearest.strand != nullptr ? nearest.op->location : Location(),
         "{} leaves {} bytes of an Out unwritten, first {}{}; write them all, or take an InOut",
         interp::launch_name(launch_), unwritten, bytes_text(first_gap, view.memory()),
         nearest.strand != nullptr ? ", next to those of " + op_text(*nearest.op, *nearest.strand) : "");
  }
}

void TaskChecker::start(const Seat& seat) {
  order_.start(seat);
  own_ = {};
}

void TaskChecker::make_scratch(const ir::Value* scratch, const std::byte* data, bool is_shared) {
  scratches_[{scratch, data}] = {is_shared ? 0 : ++scratches_made_, is_shared};
}

void TaskChecker::access(const ir::Op& op, const Place& place, Kind kind) {
  const interp::Memory& memory = place.view.memory();
  const bool is_scratch = memory.value->op != nullptr;
  const auto parameter = is_scratch ? launch_.watched_.end() : launch_.watched_.find(memory.value);
  if (!is_scratch && parameter == launch_.watched_.end()) return;

  const Access access{order_.current(), &op, memory.value, kind, is_scratch ? scratches_made_ : 0};
  const Visit visit{access, memory, is_scratch ? &scratches_.at({memory.value, memory.data}) : nullptr,
                    kind != Kind::write && (is_scratch || parameter->second == ir::Access::out)};
  RangeMap<History>& histories = visit.is_own() ? own_
                                 : is_scratch   ? launch_.clusters_[access.strand->seat.cluster]
                                                : launch_.arguments_;
  // All that the core does later comes after its ordinary ops.
  const bool can_race_later = kind == Kind::write || !visit.is_own() || access.strand->asynchronous != nullptr;
  int64_t bytes = 0;
  for_each_range(place.pieces, memory.element_bytes, [&](ByteRange range) {
    histories.visit(range, [&](ByteRange part, const History& history) { judge(visit, part, history); });
    if (can_race_later) histories.update(range, [&](History& history) { remember(visit, history); });
    bytes += static_cast<int64_t>(range.end - range.begin);
  });
  if (kind == Kind::write) order_.current()->last_write = {memory.value, bytes};
}

void TaskChecker::judge(const Visit& visit, ByteRange range, const History& history) {
  const Access &access = visit.access, &write = history.write;
  for (const Access& earlier : history.since)
    if (earlier.kind != access.kind && !order_.follows(*earlier.strand, visit.is_own()))
      report_race(visit, range, earlier);
  if (write.strand != nullptr && !order_.follows(*write.strand, visit.is_own())) report_race(visit, range, write);
  if (!visit.needs_a_write) return;
  if (write.strand == nullptr || (visit.scratch != nullptr && write.scratches_made < visit.scratch->number)) {
    if (launch_.postponed_) return;
    launch_.postponed_ = std::make_exception_ptr(
        fault(*access.op, "reads unwritten memory",
              fmt::format("{} {}, which nothing has written{}", verb(access.kind), bytes_text(range, visit.memory),
                          visit.scratch == nullptr ? "; an Out discards its contents, and an InOut keeps them" : "")));
    if (visit.is_own()) launch_.throw_postponed();
  } else if (visit.scratch != nullptr && write.memory != access.memory) {
    throw fault(
        *access.op, "has scratches that overlap",
        fmt::format("{} {}, but {} has written there through {}", verb(access.kind), bytes_text(range, visit.memory),
                    op_text(*write.op, *write.strand), memory_text(write.memory)));
  }
}

void TaskChecker::remember(const Visit& visit, History& history) {
  const Access& access = visit.access;
  if (access.kind == Kind::write) return void(history = {access, {}});
  // What comes after this access also comes after these.
  std::erase_if(history.since, [&](const Access& earlier) {
    return earlier.kind == access.kind && order_.follows(*earlier.strand, visit.is_own());
  });
  // Any later access races with at least one of two gangs, so a third adds nothing.
  const Access* first = nullptr;
  for (const Access& earlier : history.since) {
    if (visit.is_own() || earlier.kind != access.kind) continue;
    if (first == nullptr) first = &earlier;
    if (earlier.strand->seat.gang != first->strand->seat.gang) return;
  }
  history.since.push_back(access);
}

void TaskChecker::use(const ir::Op& op, Word token) {
  if (const Strand* maker = order_.unordered(token))
    throw fault(op, "uses a pending value",
                fmt::format("takes a result of {}, and no wait or token puts that first",
                            op_text(*maker->asynchronous, *maker)));
}

void TaskChecker::finish(const ir::Op& phase) const {
  const Strand* left = order_.oldest_in_flight();
  if (left == nullptr) return;
  const auto [memory, bytes] = left->last_write;
  throw fault_of(launch_.launch_, left->seat, *left->asynchronous, "leaves work in flight",
                 fmt::format("{}is never waited for, and the task that began at {} ends",
                             bytes > 0 ? fmt::format("writes {} bytes of {}, but ", bytes, memory_text(memory)) : "",
                             line_text(phase)));
}

Error TaskChecker::fault(const ir::Op& op, std::string_view kind, std::string_view text) const {
  return fault_of(launch_.launch_, order_.current()->seat, op, kind, text);
}

void TaskChecker::report_race(const Visit& visit, ByteRange range, const Access& earlier) const {
  const Access& access = visit.access;
  launch_.postponed_ = nullptr;
  throw fault(*access.op, "has a race",
              fmt::format("{} {}, which {} {}{}; {}", verb(access.kind), bytes_text(range, visit.memory),
                          op_text(*earlier.op, *earlier.strand), verb(earlier.kind),
                          earlier.memory != access.memory ? " through " + memory_text(earlier.memory) : "",
                          why_unordered(*earlier.strand, *access.strand, visit.is_own())));
}

}  // namespace tegula::sim
