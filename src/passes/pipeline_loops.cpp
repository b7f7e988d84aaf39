// Needs inline-calls. Guarantees that in a loop of N stages, each load that overlaps.hpp allows is a copy that starts N
// - 1 trips ahead, and each such store one that may take N trips to end, through N slots. Nothing is read for a trip
// that will not run, and nothing is in flight after the loop. Other loads and stores are left for stage-tiles.

#include <algorithm>
#include <unordered_map>

#include "passes/overlaps.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

class Pipeliner : public Stager {
 public:
  using Stager::Stager;

 private:
  // One load's or store's slots, and the tokens of its copies in flight, the oldest first.
  struct Stream {
    Slots slots;
    Values tokens;
    Value* current = nullptr;  // this trip's slot
    Overlaps::Store store = {};
    const Overlaps* loop = nullptr;
  };

  void rewrite(const Op& op) override {
    if (const auto found = streams_.find(&op); found != streams_.end())
      return op.code == Opcode::load ? finish_load(op, found->second) : start_store(op, found->second);
    if (op.code != Opcode::loop || stages_of(op) < 2 || in_async()) return copy(op);
    const Overlaps overlaps = find_overlaps(op, module_, [&](const Op& access) {
      return needs_staging(access) && can_copy(access) && device_.is_worth_staging(access) &&
             slot_elements(moved_tile(access)->type) * stages_of(op) <= max_tile_elements;
    });
    if (overlaps.loads.empty() && overlaps.stores.empty()) return copy(op);
    pipeline(op, overlaps);
  }

  void pipeline(const Op& loop, const Overlaps& overlaps) {
    Builder& build = builder();
    const int64_t stages = stages_of(loop);
    std::vector<Stream*> streams;
    const auto add_stream = [&](const Op& access) -> Stream& {
      build.location = access.location;
      Stream& stream = *streams.emplace_back(&streams_[&access]);
      stream.slots = make_slots(moved_tile(access), access.info().name, slot_space(access), stages);
      stream.loop = &overlaps;
      return stream;
    };
    for (const Op* load : overlaps.loads) add_stream(*load);
    for (const Overlaps::Store& store : overlaps.stores) {
      Stream& stream = add_stream(*store.op);
      stream.store = store;
      stream.tokens.assign(stages, build.index(0));
    }
    const auto with_tokens = [&](Values values) {
      for (const Stream* stream : streams) values.insert(values.end(), stream->tokens.begin(), stream->tokens.end());
      return values;
    };

    build.location = loop.location;
    Values operands = mapped(loop.operands);
    Value *begin = operands[0], *step = operands[2];
    Value* trips = build.trip_count(begin, operands[1], step);
    const auto start_loads_ahead = [&](Value* trip, Value* index, int64_t distance) {
      start_loads(loop, overlaps, build.op(Opcode::add, {trip, build.index(distance)}), trips,
                  build.op(Opcode::add, {index, build.op(Opcode::mul, {step, build.index(distance)})}));
    };
    const int64_t lead = stages - 1;
    for (int64_t distance = 0; distance < lead; ++distance) start_loads_ahead(build.index(0), begin, distance);

    operands.push_back(build.index(0));
    operands = with_tokens(operands);
    build.open(Opcode::loop, operands, {1});
    Block& body = build.enter({});
    Values arguments;
    for (const auto& old : loop.region().arguments) arguments.push_back(body.add_argument(old->type));
    Value* trip = body.add_argument(Type::tile(i64), "trip");
    for (Stream* stream : streams)
      for (Value*& token : stream->tokens) token = body.add_argument(token->type);

    if (device_.lead == Scratchpad::Lead::first) start_loads_ahead(trip, arguments[0], lead);
    Value* turn = build.op(Opcode::rem, {trip, build.index(stages)});
    for (Stream* stream : streams) {
      build.location = stream->slots.scratch->op->location;
      stream->current = slot(stream->slots, turn);
      // Not just before the store: the value is computed straight into the slot.
      if (stream->store.op != nullptr) wait_for_oldest(*stream);
    }
    Values yielded = splice(loop.region(), arguments);
    build.location = loop.location;
    if (device_.lead == Scratchpad::Lead::last) start_loads_ahead(trip, arguments[0], lead);
    yielded.push_back(build.op(Opcode::add, {trip, build.index(1)}));
    build.op(Opcode::yield, with_tokens(yielded));

    const Op& closed = build.close();
    Values in_flight;
    for (size_t index = 0; index < closed.results.size(); ++index) {
      if (index < loop.results.size()) map(loop.result(index), closed.result(index));
      else if (index > loop.results.size()) in_flight.push_back(closed.result(index));
    }
    if (!in_flight.empty()) build.op(Opcode::wait, in_flight);
  }

  void start_loads(const Op& loop, const Overlaps& overlaps, Value* trip, Value* trips, Value* index) {
    if (overlaps.loads.empty()) return;
    Builder& build = builder();
    build.open(Opcode::branch, {build.op(Opcode::lt, {trip, trips})});
    build.enter({});
    Value* turn = build.op(Opcode::rem, {trip, build.index(stages_of(loop))});
    map(loop.region().argument(0), index);
    for (const Op* op : overlaps.positions) copy(*op);
    Values tokens;
    for (const Op* load : overlaps.loads) {
      build.location = load->location;
      tokens.push_back(start_load(*load, slot(streams_.at(load).slots, turn)));
    }
    build.location = loop.location;
    build.op(Opcode::yield, tokens);
    build.enter({});
    build.op(Opcode::yield, Values(tokens.size(), build.index(0)));
    const Op& branch = build.close();
    for (size_t at = 0; at < tokens.size(); ++at) streams_.at(overlaps.loads[at]).tokens.push_back(branch.result(at));
  }

  void wait_for_oldest(Stream& stream) const {
    builder().op(Opcode::wait, {stream.tokens.front()});
    stream.tokens.erase(stream.tokens.begin());
  }

  void finish_load(const Op& load, Stream& stream) {
    wait_for_oldest(stream);
    map(load.result(), load_whole(stream.current, load.result()->type));
  }

  // The copy comes after the latest of each store that may write the same elements.
  void start_store(const Op& store, Stream& stream) {
    Values after;
    for (const Overlaps::Store& other : stream.loop->stores) {
      if (other.op == &store && other.trips_are_apart) break;
      if (other.memory == stream.store.memory) after.push_back(streams_.at(other.op).tokens.back());
    }
    store_whole(stream.current, mapped(store.operands.back()));
    stream.tokens.push_back(start_copy(covered(store), stream.current, after));
  }

  std::unordered_map<const Op*, Stream> streams_;
};

}  // namespace

int64_t stages_of(const Op& loop) {
  return loop.attributes[0] == 0 ? default_stages : std::min(loop.attributes[0], most_stages);
}

void pipeline_loops(Module& module, const Scratchpad& device) { Pipeliner(module, device).run(module.kernel); }

}  // namespace tegula::passes
