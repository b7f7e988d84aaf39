// Needs inline-calls. Guarantees that every scratch has an aligned address, and shares no byte with another that is
// needed at the same time unless both were placed by hand. Tile values get room in core memory too, though the IR does
// not show it. The plan may exceed the capacities: the caller decides what to do then.

#include <algorithm>
#include <deque>

#include "passes/lifetimes.hpp"
#include "passes/staging.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

int64_t bytes_in(const Type& type) { return element_count(type.shape) * bytes_of(type.dtype); }

// Scalars live in registers, and a uniform constant in the instructions that use it.
bool takes_room(const Value* value) {
  return value->type.is_tile() && element_count(value->shape()) > 1 && !uniform_constant(value) &&
         (value->op == nullptr || !is_alias(*value->op));
}

const Value* before_reshapes(const Value* value) {
  while (value->is(Opcode::reshape)) value = value->op->operands[0];
  return value;
}

class Placer {
 public:
  Placer(const Op& phase, const Module& module, const Scratchpad& device, std::unordered_set<const Op*>& in_place)
      : phase_(phase),
        device_(device),
        times_(phase),
        touches_(touches_in(phase.region(), module)),
        in_place_(in_place) {}

  PhaseMemory run() {
    walk(phase_.region(), [&](Op& op) { survey(op); });
    for (const Touch& touch : touches_)
      if (touch.op->code == Opcode::load) try_to_read_in_place(touch);
    for (const Touch& touch : touches_)
      if (touch.op->code == Opcode::store) try_to_write_in_place(touch);
    add_temporaries(phase_.region());
    assign_addresses();
    return {&phase_, {buffers_.begin(), buffers_.end()}};
  }

 private:
  struct Buffer : Allocation {
    Op* scratch = nullptr;
    const Value* holder = nullptr;  // the latest tile to take its turn in a temporary
    bool is_placed = false;
  };

  // ---- Scratches

  void survey(Op& op) {
    if (op.code == Opcode::scratch) add_scratch(op);
    if (op.code == Opcode::wait) waits_.push_back(times_.of(op));
    if (op.info().family == Family::control) carried_.insert(op.operands.begin(), op.operands.end());
    if (op.code == Opcode::index && op.operands[0]->is(Opcode::scratch))
      buffer_of_.at(op.operands[0])->copies = op.operands[0]->shape()[0];
  }

  void add_scratch(Op& op) {
    if (!op.operands.empty()) fail(ErrorKind::argument, op.location, "place-buffers needs scratches of fixed extents");
    const Type& type = op.result()->type;
    const bool is_bare = op.text.find(' ') == std::string::npos;
    const std::string label =
        is_bare ? fmt::format("{} {}", op.text.empty() ? "Scratch" : op.text, Type::tile(type.dtype, type.shape))
                : op.text;
    Buffer& buffer = add({label, op.location, space_of(op.result()), bytes_in(type)}, times_.of(op.result()));
    buffer.scratch = &op;
    buffer_of_[op.result()] = &buffer;
    // The cores of a gang are not at the same op at the same time.
    if (buffer.space == Space::cluster && !phase_.attributes.empty()) buffer.span = times_.of(phase_);
    for (const Block* block = op.block; block != &phase_.region(); block = block->outer())
      if (block->parent->code == Opcode::async) buffer.span.cover(times_.in_flight(*block->parent));
    if (op.attributes.size() < 2 || device_.ignores_addresses) return;
    buffer.address = op.attributes[1];
    buffer.is_placed = true;
    if (buffer.address % device_.alignment != 0)
      fail(ErrorKind::device, op.location, "a Scratch on {} needs an address that is a multiple of {}, got {}",
           device_.name, device_.alignment, buffer.address);
  }

  Buffer& add(Allocation allocation, Span span) {
    allocation.span = span;
    return buffers_.emplace_back(Buffer{std::move(allocation)});
  }

  bool is_near_tile(const Touch& touch) const {
    return is_near(space_of(touch.op->operands[0])) && takes_room(before_reshapes(moved_tile(*touch.op)));
  }

  bool is_written_between(const Value* memory, int64_t after, int64_t before) const {
    return std::ranges::any_of(touches_, [&](const Touch& touch) {
      const int64_t time = times_.of(*touch.op).begin;
      return touch.writes && touch.memory == memory && after < time && time < before;
    });
  }

  void lodge(const Value* tile, const Touch& touch) {
    in_place_.insert(touch.op);
    lodgers_.insert(tile);
    buffer_of_.at(touch.memory)->span.cover(times_.of(tile));
  }

  void try_to_read_in_place(const Touch& load) {
    const Value* tile = load.op->result();
    if (is_near_tile(load) && !carried_.contains(tile) &&
        !is_written_between(load.memory, times_.of(*load.op).begin, times_.of(tile).end))
      lodge(tile, load);
  }

  void try_to_write_in_place(const Touch& store) {
    const Value* tile = before_reshapes(store.op->operands.back());
    if (!is_near_tile(store) || tile->block != store.op->block || tile->op == nullptr || !tile->op->regions.empty() ||
        tile->is(Opcode::load) || lodgers_.contains(tile))
      return;
    const int64_t computed = times_.of(*tile->op).begin, stored = times_.of(*store.op).begin;
    const auto intervenes = [&](Span span) { return span.end > computed && span.begin < stored; };
    const auto uses_the_scratch = [&](const Touch& touch) {
      const bool lasts = touch.op->code == Opcode::load && in_place_.contains(touch.op);
      return touch.memory == store.memory && intervenes(lasts ? times_.of(touch.op->result()) : times_.of(*touch.op));
    };
    // A wait may be what frees a scratch that existed before it.
    const auto frees_the_scratch = [&](Span wait) {
      return intervenes(wait) && times_.of(store.memory).begin < wait.begin;
    };
    if (std::ranges::none_of(touches_, uses_the_scratch) && std::ranges::none_of(waits_, frees_the_scratch) &&
        !is_written_between(store.memory, stored, times_.of(tile).end))
      lodge(tile, store);
  }

  // ---- Temporaries

  // The buffer of an operand that nothing needs after `time`, if it is large enough for `tile`.
  Buffer* inherited(const Value* operand, int64_t time, const Value* tile) const {
    operand = before_reshapes(operand);
    const auto found = buffer_of_.find(operand);
    const bool is_free = found != buffer_of_.end() && found->second->holder == operand &&
                         times_.of(operand).end <= time && found->second->bytes >= bytes_in(tile->type);
    return is_free ? found->second : nullptr;
  }

  // Puts the tile in `buffer`, or in a new one if that is null, for all of `op` and until its last use.
  void house(const Value* tile, const Op& op, Buffer* buffer) {
    const auto label = [&] {
      return fmt::format("{} {}", tile->name.empty() ? op.info().name : tile->name, tile->type);
    };
    if (buffer == nullptr) buffer = &add({label(), op.location, Space::core, bytes_in(tile->type)}, times_.of(op));
    buffer->span.cover(times_.of(op));
    buffer->span.cover(times_.of(tile));
    if (async_ != nullptr) buffer->span.cover(times_.in_flight(*async_));
    buffer->holder = tile;
    buffer_of_[tile] = buffer;
  }

  void add_temporaries(const Block& block) {
    for (const auto& op : block.ops) {
      if (op->code == Opcode::loop || op->code == Opcode::loop_while) add_carried(*op);
      else if (!op->regions.empty()) add_yielded(*op);
      else if (!op->results.empty() && takes_room(op->result()) && !lodgers_.contains(op->result())) add_result(*op);
    }
  }

  void add_result(const Op& op) {
    Buffer* buffer = nullptr;
    for (const Value* operand : op.operands)
      if (buffer == nullptr && (is_elementwise(op.code) || (op.code == Opcode::mma && operand == op.operands[2])))
        buffer = inherited(operand, times_.of(op).begin, op.result());
    house(op.result(), op, buffer);
  }

  // What a loop carries has one buffer throughout.
  void add_carried(const Op& op) {
    std::vector<Buffer*> buffers(op.results.size());
    const auto house_all = [&](const std::vector<std::unique_ptr<Value>>& values) {
      for (auto back = std::ssize(buffers); back > 0; --back) {
        const Value* tile = values.end()[-back].get();
        if (!takes_room(tile)) continue;
        Buffer*& buffer = buffers.end()[-back];
        house(tile, op, buffer != nullptr ? buffer : inherited(op.operands.end()[-back], times_.of(op).begin, tile));
        buffer = buffer_of_.at(tile);
      }
    };
    for (const auto& region : op.regions) {
      house_all(region->arguments);
      add_temporaries(*region);
    }
    house_all(op.results);
  }

  void add_yielded(const Op& op) {
    if (op.code == Opcode::async) async_ = &op;
    for (const auto& region : op.regions) add_temporaries(*region);
    for (size_t index = 0; index < op.results.size(); ++index) {
      if (!takes_room(op.result(index))) continue;
      Buffer* buffer = nullptr;
      for (const auto& region : op.regions)
        if (buffer == nullptr)
          buffer = inherited(region->terminator().operands[index], times_.of(op).end, op.result(index));
      house(op.result(index), op, buffer);
    }
    if (op.code == Opcode::async) async_ = nullptr;
  }

  // ---- Addresses

  // The largest first, each at the lowest address that is free for all its life.
  void assign_addresses() {
    std::vector<Buffer*> by_size;
    for (Buffer& buffer : buffers_) by_size.push_back(&buffer);
    std::ranges::stable_sort(by_size, std::greater{}, &Buffer::bytes);
    for (Buffer* buffer : by_size) {
      if (buffer->is_placed) continue;
      std::vector<const Buffer*> others;
      for (const Buffer& other : buffers_)
        if (other.is_placed && other.space == buffer->space && other.span.meets(buffer->span)) others.push_back(&other);
      std::ranges::sort(others, {}, &Buffer::address);
      for (const Buffer* other : others) {
        if (buffer->address + buffer->bytes <= other->address) break;
        buffer->address = std::max(buffer->address, round_up(other->address + other->bytes, device_.alignment));
      }
      buffer->is_placed = true;
      if (buffer->scratch != nullptr) buffer->scratch->attributes = {buffer->scratch->attributes[0], buffer->address};
    }
  }

  const Op& phase_;
  const Scratchpad& device_;
  Lifetimes times_;
  std::vector<Touch> touches_;
  std::vector<Span> waits_;
  std::unordered_set<const Op*>& in_place_;
  std::unordered_set<const Value*> carried_;  // into or out of a region
  std::unordered_set<const Value*> lodgers_;  // tiles that live in a scratch
  std::deque<Buffer> buffers_;
  std::unordered_map<const Value*, Buffer*> buffer_of_;
  const Op* async_ = nullptr;
};

// Each call in progress has its own of every scratch and tile, above all that any phase needs.
void add_frames(const Function& function, const Scratchpad& device, int64_t& address, std::vector<Allocation>& frames) {
  walk(*function.body, [&](Op& op) {
    for (const auto& result : op.results) {
      if (op.code != Opcode::scratch && !takes_room(result.get())) continue;
      const int64_t bytes = round_up(bytes_in(result->type), device.alignment) * function.depth;
      const std::string label =
          fmt::format("{} {} in {}", op.info().name, Type::tile(result->dtype(), result->shape()), function.name);
      frames.push_back({label, op.location, Space::core, bytes, function.depth, address});
      if (op.code == Opcode::scratch) op.attributes = {op.attributes[0], address};
      address += bytes;
    }
  });
}

}  // namespace

MemoryPlan place_buffers(Module& module, const Scratchpad& device) {
  MemoryPlan plan;
  for (const auto& op : module.kernel.body->ops)
    if (op->code == Opcode::phase) plan.phases.push_back(Placer(*op, module, device, plan.in_place).run());
  const auto calls = [](const PhaseMemory& memory) {
    return holds(memory.phase->region(), [](const Op& op) { return op.code == Opcode::call; });
  };
  int64_t address = 0;
  for (const PhaseMemory& memory : plan.phases)
    if (calls(memory)) address = std::max(address, round_up(memory.needed(Space::core), device.alignment));
  std::vector<Allocation> frames;
  for (const Function& function : module.functions) add_frames(function, device, address, frames);
  for (PhaseMemory& memory : plan.phases)
    if (calls(memory)) memory.allocations.insert(memory.allocations.end(), frames.begin(), frames.end());
  return plan;
}

}  // namespace tegula::passes
