#include "lang/exits.hpp"

#include "ir/rewriter.hpp"
#include "lang/tracer.hpp"

namespace tegula::lang {
namespace {

using namespace ir;

class ExitFormer : public Rewriter {
  void rewrite(const Op& op) override {
    if (op.regions.empty() || op.text != has_exit) return copy(op);
    if (op.code == Opcode::loop) rewrite_counted(op);
    else rewrite_while(op);
    const Op& closed = builder().close();
    for (size_t index = 0; index < op.results.size(); ++index)
      map(op.result(index), closed.result(closed.results.size() - op.results.size() + index));
  }

  void yield(Value* first, Values rest) const {
    rest.insert(rest.begin(), first);
    builder().op(Opcode::yield, std::move(rest));
  }

  // It carries the number of the trip, and then what the old loop did.
  void rewrite_counted(const Op& op) {
    Builder& build = builder();
    Values carried = mapped(op.operands);
    Value *begin = carried[0], *step = carried[2], *trips = build.trip_count(begin, carried[1], step);
    carried.erase(carried.begin(), carried.begin() + 2);
    carried[0] = build.index(0);
    build.open(Opcode::loop_while, carried);
    const Values tested = build.enter_like(carried);
    yield(build.op(Opcode::bit_and,
                   {build.op(Opcode::lt, {tested[0], trips}), build.op(Opcode::bit_not, {tested.back()})}),
          tested);

    Values arguments = build.enter_like(carried);
    Value* next = build.op(Opcode::add, {arguments[0], build.index(1)});
    arguments[0] = build.op(Opcode::add, {begin, build.op(Opcode::mul, {arguments[0], step})});
    yield(next, splice(op.region(), arguments));
  }

  // The condition, which may have effects, is not evaluated again.
  void rewrite_while(const Op& op) {
    Builder& build = builder();
    const Values carried = mapped(op.operands);
    build.open(Opcode::loop_while, carried);
    const Values tested = build.enter_like(carried);
    build.open(Opcode::branch, {tested.back()});
    build.enter({});
    yield(build.truth(false), tested);
    build.enter({});
    build.op(Opcode::yield, splice(op.region(0), tested));
    build.op(Opcode::yield, results_of(build.close()));
    const Values arguments = build.enter_like(carried);
    build.op(Opcode::yield, splice(op.region(1), arguments));
  }
};

}  // namespace

void form_exits(ir::Function& function) { ExitFormer().run(function); }

}  // namespace tegula::lang
