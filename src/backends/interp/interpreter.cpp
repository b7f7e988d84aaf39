#include "backends/interp/interpreter.hpp"

#include <algorithm>

#include "backends/interp/work_group.hpp"
#include "ir/scalar.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/launch/reports.hpp"

namespace tegula::interp {

using ir::Block;
using ir::Family;
using ir::Op;
using ir::Opcode;
using ir::Value;

namespace {

// How many operands the op does more with than hand them on. They come first.
size_t used_operands(const Op& op) {
  if (op.code == Opcode::loop) return 3;
  if (op.code == Opcode::loop_while || op.code == Opcode::call || op.code == Opcode::statement) return 0;
  const Op* const parent = op.block->parent;
  if (op.code != Opcode::yield || (parent != nullptr && parent->code == Opcode::async)) return op.operands.size();
  return parent != nullptr && parent->code == Opcode::loop_while && op.block == &parent->region(0) ? 1 : 0;
}

}  // namespace

std::byte* LoneTask::allocate(const Op& scratch, int64_t bytes, int64_t depth) {
  std::vector<std::byte>& memory = scratches_[{&scratch, depth}];
  memory.assign(static_cast<size_t>(bytes), unwritten);
  return memory.data();
}

Interpreter::Interpreter(const runtime::Launch& launch, const ir::Module& module, CoreWatcher* watcher)
    : launch_(launch), module_(module), watcher_(watcher) {
  const Block& body = *module.kernel.body;
  for (size_t index = 0; index < body.arguments.size(); ++index) {
    const Value* parameter = body.argument(index);
    const auto words = std::span(launch.words).subspan(runtime::first_word(module, index));
    if (parameter->type.is_view()) slots_[parameter].view = View(parameter, module.parameters[index], words);
    else slots_[parameter].tile.elements = {words[0]};
  }
  LoneTask host;
  processor_ = &host;
  // The others are phases, and `require`s, which were checked at the submit.
  for (const auto& op : body.ops) {
    if (op->results.empty()) continue;
    const Step step = step_of(*op);
    (this->*step.action)(step);
  }
  processor_ = nullptr;
}

Interpreter::Interpreter(Interpreter& outer, const Block* region)
    : launch_(outer.launch_), module_(outer.module_), watcher_(outer.watcher_), outer_(&outer), own_region_(region) {}

Interpreter::~Interpreter() = default;

int64_t Interpreter::task_count(const Op& phase) const {
  Shape grid;
  for (const Value* count : phase.operands) grid.push_back(slots_.at(count).scalar());
  if (std::ranges::any_of(grid, [](int64_t count) { return count <= 0; })) return 0;
  const int64_t count = element_count(grid);
  if (const int size = GangShape(phase).size(); count % size != 0)
    fail(ErrorKind::argument, phase.location, "{} tasks do not fill whole gangs of {}", count, size);
  return count;
}

void Interpreter::run_task(const Op& phase, int64_t task, Processor& processor) {
  std::vector<Word> indices(phase.operands.size());
  int64_t rest = task;
  for (size_t axis = indices.size(); axis-- > 0;) {
    const Word count = slots_.at(phase.operands[axis]).scalar();
    indices[axis] = rest % count;
    rest /= count;
  }
  if (watcher_ == nullptr) return run_region(phase.region(), indices, task, processor);
  watcher_->start_task(task);
  try {
    run_region(phase.region(), indices, task, processor);
  } catch (const Error&) {
    watcher_->end_task(true);
    throw;
  }
  watcher_->end_task(false);
}

void Interpreter::run_region(const Block& block, std::span<const Word> arguments, int64_t task, Processor& processor) {
  processor_ = &processor;
  task_ = task;
  const Region& body = region_of(block);
  for (size_t index = 0; index < arguments.size(); ++index) body.arguments[index]->tile.elements = {arguments[index]};
  run(body);
}

Slot* Interpreter::slot_of(const Value* value) {
  return own_region_ == nullptr || own_region_->encloses(value->block) ? &slots_[value] : outer_->slot_of(value);
}

const Interpreter::Region& Interpreter::region_of(const Block& block) {
  Region& region = regions_[&block];
  if (!region.steps.empty()) return region;
  for (const auto& argument : block.arguments) region.arguments.push_back(&slots_[argument.get()]);
  for (const auto& op : block.ops) region.steps.push_back(step_of(*op));
  return region;
}

Interpreter::Step Interpreter::step_of(const Op& op) {
  const auto action = [&] {
    switch (op.code) {
      case Opcode::yield:
      case Opcode::prefetch:
      case Opcode::touch: return &Interpreter::pass;
      case Opcode::fetch: fail(ErrorKind::unsupported, op.location, "only a GPU runs fetch");
      case Opcode::scratch: return &Interpreter::scratch;
      case Opcode::extent:
      case Opcode::stride: return &Interpreter::ask;
      case Opcode::window: return &Interpreter::derive;
      case Opcode::valid: return &Interpreter::valid;
      case Opcode::copy: return &Interpreter::copy;
      case Opcode::loop: return &Interpreter::loop;
      case Opcode::loop_while: return &Interpreter::loop_while;
      case Opcode::branch: return &Interpreter::branch;
      case Opcode::async: return &Interpreter::async;
      case Opcode::items: return &Interpreter::items;
      case Opcode::call: return &Interpreter::call;
      case Opcode::depth: return &Interpreter::depth;
      case Opcode::meet: return &Interpreter::order;
      case Opcode::statement: return &Interpreter::statement;
      default: break;
    }
    switch (op.info().family) {
      case Family::view: return &Interpreter::derive;
      case Family::access:
      case Family::lowered: return &Interpreter::access;
      case Family::order: return &Interpreter::order;
      case Family::report: return &Interpreter::report;
      default: return &Interpreter::calculate;
    }
  };
  Step step{op, action()};
  for (const Value* operand : op.operands) {
    step.operands.push_back(slot_of(operand));
    step.tiles.push_back(&step.operands.back()->tile.elements);
  }
  for (const auto& result : op.results) step.results.push_back(&slots_[result.get()]);
  if (op.code != Opcode::items)
    for (const auto& region : op.regions) step.regions.push_back(&region_of(*region));
  if (!op.results.empty() && op.result()->type.is_tile())
    step.count = static_cast<size_t>(element_count(op.result()->shape()));
  return step;
}

Elements& Interpreter::result_of(const Step& step) {
  Elements& elements = step.results[0]->tile.elements;
  if (elements.size() != step.count) elements.resize(step.count);
  return elements;
}

std::span<const Word> Interpreter::scalars(const Step& step, size_t first) {
  scalars_.clear();
  for (const Slot* operand : Slots(step.operands).subspan(first)) scalars_.push_back(operand->scalar());
  return scalars_;
}

// All at once, since a loop may yield its own arguments in another order.
void Interpreter::hand_on(Slots from, Slots to) {
  if (from.size() == 1) return void(to[0]->tile = from[0]->tile);
  if (handed_.size() < from.size()) handed_.resize(from.size());
  for (size_t index = 0; index < from.size(); ++index) handed_[index] = from[index]->tile;
  for (size_t index = 0; index < from.size(); ++index) std::swap(to[index]->tile, handed_[index]);
}

Slots Interpreter::run(const Region& region) {
  for (const Step& step : region.steps) {
    if (has_async_results_) note_uses(step);
    (this->*step.action)(step);
  }
  return region.steps.back().operands;
}

void Interpreter::note_uses(const Step& step) const {
  for (const Slot* operand : Slots(step.operands).first(used_operands(step.op)))
    if (operand->tile.made_by != 0) processor_->use(step.op, operand->tile.made_by);
}

void Interpreter::calculate(const Step& step) {
  processor_->compute(step.op);
  compute(step.op, step.tiles, result_of(step));
}

void Interpreter::pass(const Step& step) { processor_->compute(step.op); }

void Interpreter::scratch(const Step& step) {
  Shape extents = step.op.result()->shape();
  for (size_t axis = 0; axis < step.operands.size(); ++axis)
    extents[axis] = std::max<int64_t>(step.operands[axis]->scalar(), 0);
  processor_->compute(step.op);
  const int64_t bytes = element_count({{element_count(extents), bytes_of(step.op.result()->dtype())}});
  step.results[0]->view = View(step.op.result(), std::move(extents), processor_->allocate(step.op, bytes, depth_));
  if (watcher_ != nullptr) watcher_->allocate(step.results[0]->view.memory(), bytes, depth_);
}

void Interpreter::derive(const Step& step) {
  processor_->compute(step.op);
  step.results[0]->view.derive(step.op, step.operands[0]->view, scalars(step, 1));
}

void Interpreter::ask(const Step& step) {
  processor_->compute(step.op);
  const View& view = step.operands[0]->view;
  const Shape& numbers = step.op.code == Opcode::extent ? view.extents() : view.memory().strides;
  result_of(step)[0] = numbers[static_cast<size_t>(step.op.attributes[0])];
}

// Finds the elements that the op reaches through its view.
void Interpreter::locate(const Step& step) {
  const Op& op = step.op;
  const View& view = step.operands[0]->view;
  pieces_.clear();
  Index index{};
  if (op.code == Opcode::read || op.code == Opcode::write) return view.block(index, view.extents(), pieces_);
  const Shape& shape = (op.results.empty() ? op.operands.back() : op.result())->shape();
  const size_t rank = view.extents().size();
  if (op.code == Opcode::load || op.code == Opcode::store || op.code == Opcode::valid) {
    for (size_t axis = 0; axis < rank; ++axis) index[axis] = step.operands[1 + axis]->scalar();
    return view.block(index, shape, pieces_);
  }
  pieces_.resize(static_cast<size_t>(element_count(shape)));
  const bool is_lowered = op.info().family == Family::lowered;
  for (size_t at = 0; at < pieces_.size(); ++at) {
    if (is_lowered) {
      if ((*step.tiles[2])[at] != 0) pieces_[at].first = view.memory().at((*step.tiles[1])[at]);
      continue;
    }
    for (size_t axis = 0; axis < rank; ++axis) index[axis] = (*step.tiles[1 + axis])[at];
    pieces_[at].first = view.element(index);
  }
}

void Interpreter::valid(const Step& step) {
  processor_->compute(step.op);
  locate(step);
  auto next = result_of(step).begin();
  for (const Piece& piece : pieces_) next = std::fill_n(next, piece.count, piece.first != nullptr ? 1 : 0);
}

// The last operand is the pad, or the values to write.
void Interpreter::access(const Step& step) {
  locate(step);
  processor_->access(step.op, {step.operands[0]->view, pieces_});
  const DType type = step.op.operands[0]->dtype();
  const Elements& last = *step.tiles.back();
  if (step.results.empty()) write(pieces_, type, last);
  else if (step.op.info().effect == ir::Effect::reads) read(pieces_, type, last[0], result_of(step));
  else update(pieces_, type, *ir::combiner_of(step.op), last, result_of(step));
}

void Interpreter::copy(const Step& step) {
  result_of(step)[0] = 0;
  if (!processor_->makes_copies()) return;
  const View &to = step.operands[0]->view, &from = step.operands[1]->view;
  pieces_.clear();
  sources_.clear();
  to.beside(from, pieces_, sources_);
  result_of(step)[0] = processor_->copy(step.op, {to, pieces_}, {from, sources_}, scalars(step, 3));
  if (watcher_ != nullptr) result_of(step)[0] = watcher_->issue(step.op, result_of(step)[0], scalars_, &to, &from);
  interp::copy(pieces_, sources_, step.op.operands[0]->dtype(), step.operands[2]->scalar());
}

void Interpreter::order(const Step& step) {
  switch (step.op.code) {
    case Opcode::wait:
    case Opcode::barrier:
      if (watcher_ != nullptr) watcher_->begin_wait(step.op);
      if (step.op.code == Opcode::wait) processor_->wait(step.op, scalars(step, 0));
      else processor_->barrier(step.op);
      if (watcher_ != nullptr) watcher_->end_wait(scalars(step, 0));
      return;
    case Opcode::meet: return processor_->barrier(step.op);
    case Opcode::across: result_of(step)[0] = processor_->across(step.op, step.operands[0]->scalar()); return;
    case Opcode::counter: result_of(step)[0] = processor_->counter(step.op); return;
    default: processor_->enter_task(task_ = step.operands[0]->scalar());
  }
}

void Interpreter::loop(const Step& step) {
  processor_->compute(step.op);
  const Region& body = *step.regions[0];
  const Slots carried = Slots(body.arguments).subspan(1);
  Word index = step.operands[0]->scalar();
  const Word stride = step.operands[2]->scalar();
  body.arguments[0]->tile.elements.resize(1);
  Slots values = Slots(step.operands).subspan(3);
  for (uint64_t trips = ir::trip_count(index, step.operands[1]->scalar(), stride); trips > 0; --trips) {
    hand_on(values, carried);
    body.arguments[0]->tile.elements[0] = index;
    values = run(body);
    index = static_cast<Word>(static_cast<uint64_t>(index) + static_cast<uint64_t>(stride));
  }
  hand_on(values, step.results);
}

void Interpreter::loop_while(const Step& step) {
  processor_->compute(step.op);
  const Region &test = *step.regions[0], &body = *step.regions[1];
  for (Slots values = step.operands;; values = run(body)) {
    hand_on(values, test.arguments);
    values = run(test);
    if (values[0]->scalar() == 0) return hand_on(values.subspan(1), step.results);
    hand_on(values.subspan(1), body.arguments);
  }
}

void Interpreter::branch(const Step& step) {
  processor_->compute(step.op);
  hand_on(run(*step.regions[step.operands[0]->scalar() != 0 ? 0 : 1]), step.results);
}

void Interpreter::async(const Step& step) {
  Word token = processor_->begin_async(step.op, scalars(step, 0));
  if (watcher_ != nullptr) token = watcher_->issue(step.op, token, scalars_, nullptr, nullptr);
  hand_on(run(*step.regions[0]), step.results);
  processor_->end_async();
  step.results[0]->tile.elements[0] = token;
  for (Slot* result : Slots(step.results).subspan(1)) {
    result->tile.made_by = token;
    has_async_results_ = true;
  }
}

void Interpreter::items(const Step& step) {
  std::unique_ptr<WorkGroup>& group = groups_[&step.op];
  if (group == nullptr) group = std::make_unique<WorkGroup>(*this, launch_, step.op);
  group->run(step.operands[0]->scalar(), task_);
}

void Interpreter::call(const Step& step) {
  processor_->compute(step.op);
  if (callee_ == nullptr) callee_ = std::make_unique<Interpreter>(*this, nullptr);
  Interpreter& callee = *callee_;
  callee.function_ = module_.function_named(step.op.text);
  const Interpreter* earlier = this;
  while (earlier != nullptr && earlier->function_ != callee.function_) earlier = earlier->outer_;
  callee.depth_ = depth_ == 0 && callee.function_->depth == 0 ? 0 : earlier != nullptr ? earlier->depth_ + 1 : 1;
  callee.processor_ = processor_;
  callee.task_ = task_;
  callee.has_async_results_ = has_async_results_;
  const Region& body = callee.region_of(*callee.function_->body);
  for (size_t index = 0; index < step.operands.size(); ++index) *body.arguments[index] = *step.operands[index];
  if (watcher_ != nullptr) watcher_->begin_call();
  hand_on(callee.run(body), step.results);
  if (watcher_ != nullptr) watcher_->end_call(step.op, step.results);
}

void Interpreter::depth(const Step& step) { result_of(step)[0] = depth_; }

void Interpreter::report(const Step& step) {
  processor_->compute(step.op);
  const int64_t site = step.op.attributes[0];
  if (step.op.code == Opcode::check) {
    if (std::ranges::count(*step.tiles[0], 0) > 0) runtime::fail_check(launch_, site, task_);
    return;
  }
  std::vector<Elements> values;
  for (size_t index = 0; index < step.operands.size(); ++index)
    values.push_back(step.op.operands[index]->type.is_view() ? step.operands[index]->view.contents()
                                                             : *step.tiles[index]);
  runtime::print_site(launch_, site, task_, values);
}

// The processor may let other cores go first, and they then find this one here.
void Interpreter::statement(const Step& step) {
  if (watcher_ == nullptr) return;
  watcher_->reach(step.op, step.operands);
  processor_->compute(step.op);
  watcher_->begin_statement();
}

}  // namespace tegula::interp
