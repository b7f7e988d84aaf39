// Opening and closing the tracer's regions. Closing one turns the variables that it assigned into its results.

#include <algorithm>
#include <unordered_map>

#include "ir/type_rules.hpp"
#include "lang/operands.hpp"
#include "lang/tracer.hpp"

namespace tegula::lang {
namespace {

void yield(ir::Block& block, ir::Values values) {
  ir::Builder builder(block);
  builder.location = block.parent->location;
  builder.op(ir::Opcode::yield, std::move(values));
}

}  // namespace

void Tracer::push(RegionKind kind, ir::Block& block, Location location) {
  regions_.push_back({frames_.size(), location});
  frames_.push_back({kind, static_cast<uint32_t>(regions_.size() - 1), &block});
}

Tracer::Frame Tracer::pop() {
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  regions_[frame.region].open = false;
  return frame;
}

bool Tracer::inside(RegionKind kind) const { return std::ranges::count(frames_, kind, &Frame::kind) > 0; }

void Tracer::open(RegionKind kind, ir::Draft draft, size_t indices, Location location) {
  if (kind == RegionKind::phase && (frames_.size() > 1 || !traces_kernel()))
    fail(ErrorKind::trace, location,
         "a parallel loop must stand at the kernel's top level, not inside another loop, a branch or a function");
  auto op = std::make_unique<ir::Op>();
  op->code = draft.code;
  op->operands = std::move(draft.operands);
  op->attributes = std::move(draft.attributes);
  op->block = &block();
  op->location = location;
  ir::result_type(*op, {});
  ir::Block& region = op->add_region();
  for (size_t index = 0; index < indices; ++index) region.add_argument(ir::Type::tile(i64));
  push(kind, region, location);
  frames_.back().op = std::move(op);
}

void Tracer::open_masked(ir::Value* mask, Location location) {
  push(RegionKind::masked, block(), location);
  frames_.back().condition = mask;
}

void Tracer::open_while_body(ir::Value* condition) {
  Frame& test = frames_.back();
  test.condition = condition;
  // The frame stays, for variables pass through it, but its own values are out of reach.
  regions_[test.region].open = false;
  push(RegionKind::loop, test.op->add_region(), test.op->location);
}

void Tracer::trace_region(const std::function<void()>& body) {
  const uint32_t opened = region();
  try {
    body();
  } catch (...) {
    abandon(opened);
    throw;
  }
}

void Tracer::abandon(uint32_t region) {
  while (frames_.size() > regions_[region].depth) pop();
}

void Tracer::leave_if(ir::Value* condition, Location location) {
  size_t depth = frames_.size() - 1;
  while (frames_[depth].kind == RegionKind::branch) --depth;
  Frame& loop = frames_[depth];
  if (loop.kind != RegionKind::loop || (loop.op && loop.op->code == ir::Opcode::loop_while))
    fail(ErrorKind::trace, location,
         "break_if must stand in the body of a tg::range or a tg::loop_while, with nothing between but tg::when on a "
         "scalar");
  if (!loop.has_left) {
    const size_t first = loop.op ? depth : depth - 1;  // a loop_while has two frames
    frames_[first].op->text = has_exit;
    variables_.push_back({frames_[first - 1].region, location, nullptr, detail::number(false)});
    loop.has_left = variables_.size() - 1;
    give_type(*loop.has_left, boolean);
  }
  const uint32_t has_left = *loop.has_left;
  for (Frame& frame : std::span(frames_).subspan(depth)) frame.has_left = has_left;
  write(has_left, condition, location);
  open_guard(has_left, location);
}

void Tracer::open_guard(uint32_t has_left, Location location) {
  ir::Value* goes_on = build({ir::Opcode::bit_not, {read({id_, has_left}, location)}}, location);
  open(RegionKind::branch, {ir::Opcode::branch, {goes_on}}, 0, location);
  frames_.back().is_guard = true;
}

ir::Op* Tracer::close() {
  const Statements::Pause pause(*this);
  while (frames_.back().is_guard) {
    Frame guard = pop();
    close_branch(guard);
  }
  Frame frame = pop();
  if (frame.kind == RegionKind::masked) {
    close_masked(frame);
    return nullptr;
  }
  if (frame.kind == RegionKind::branch || frame.kind == RegionKind::async) {
    close_branch(frame);
    if (frame.has_left) {
      open_guard(*frame.has_left, regions_[frame.region].location);
      return nullptr;
    }
  } else {
    std::vector<Frame> frames;
    if (!frame.op) frames.push_back(pop());
    frames.push_back(std::move(frame));
    close_loop(std::move(frames));
  }
  return block().ops.back().get();
}

void Tracer::close_masked(const Frame& frame) {
  const Location location = regions_[frame.region].location;
  for (const auto& [variable, binding] : frame.bindings) {
    if (!binding.assigned) continue;
    const Shape& shape = binding.value->shape();
    if (broadcast_shapes(frame.condition->shape(), shape) != shape)
      fail(ErrorKind::trace, location, "tg::when with a mask of {} cannot assign the variable of {} from line {}",
           shape_text(frame.condition->shape()), shape_text(shape), variables_[variable].location.line);
    ir::Value* mask = stretch(frame.condition, shape, location);
    write(variable, build({ir::Opcode::select, {mask, binding.value, binding.initial}}, location), location);
  }
}

// An async is like a branch that is always taken, and has its token as a first result.
void Tracer::close_branch(Frame& frame) {
  std::vector<uint32_t> assigned;
  ir::Values changed, unchanged;
  if (frame.kind == RegionKind::async) {
    changed.push_back(index_constant(0, frame.op->location));
    frame.op->add_result(changed[0]->type);
  }
  for (const auto& [variable, binding] : frame.bindings) {
    if (!binding.assigned) continue;
    assigned.push_back(variable);
    changed.push_back(binding.value);
    unchanged.push_back(binding.initial);
  }
  yield(*frame.block, changed);
  if (frame.kind == RegionKind::branch) yield(frame.op->add_region(), unchanged);
  attach(std::move(frame.op), assigned);
}

// A phase, items or a loop has one frame, and a loop_while has two.
void Tracer::close_loop(std::vector<Frame> frames) {
  Frame& first = frames.front();
  std::vector<uint32_t> assigned;
  std::unordered_map<const ir::Value*, ir::Value*> invariant;
  for (const auto& [variable, outer] : first.bindings) {
    const auto last = frames.back().bindings.find(variable);
    const bool in_last = last != frames.back().bindings.end();
    if (outer.assigned || (in_last && last->second.assigned)) {
      assigned.push_back(variable);
      first.op->operands.push_back(outer.initial);
    } else if (outer.argument) {
      invariant[outer.argument.get()] = outer.initial;
      if (in_last) invariant[last->second.argument.get()] = outer.initial;
    }
  }
  for (Frame& frame : frames) {
    ir::Values carried;
    if (frame.condition != nullptr) carried.push_back(frame.condition);
    for (const uint32_t variable : assigned) {
      const auto found = frame.bindings.find(variable);
      if (found == frame.bindings.end()) {
        carried.push_back(frame.block->add_argument(first.bindings.at(variable).initial->type));
      } else {
        carried.push_back(found->second.value);
        frame.block->arguments.push_back(std::move(found->second.argument));
      }
    }
    yield(*frame.block, carried);
    ir::walk(*frame.block, [&](ir::Op& op) {
      for (ir::Value*& operand : op.operands)
        if (const auto found = invariant.find(operand); found != invariant.end()) operand = found->second;
    });
  }
  attach(std::move(first.op), assigned);
}

void Tracer::attach(std::unique_ptr<ir::Op> op, const std::vector<uint32_t>& assigned) {
  ir::Op& attached = *block().ops.emplace_back(std::move(op));
  for (const uint32_t variable : assigned)
    write(variable, attached.add_result(variables_[variable].value->type), attached.location);
}

}  // namespace tegula::lang
