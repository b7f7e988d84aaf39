#include "lang/debug/statements.hpp"

#include <algorithm>

#include "base/source.hpp"
#include "lang/operands.hpp"
#include "tegula/items.hpp"

namespace tegula::lang {
namespace {

using Kind = ir::Statement::Kind;
using Holds = Outline::Holds;

Position position_of(Location location) { return {location.line, location.column}; }

// Even a model's kernel, which is all library code, does not stop there.
bool implements_language(Location location) {
  return location.file.find("include/") != std::string_view::npos ||
         location.file.find("src/lang/") != std::string_view::npos;
}

}  // namespace

Statements::Pause::Pause(const Tracer& tracer) : statements_(tracer.statements()) {
  if (statements_ != nullptr) ++statements_->pauses_;
}

Statements::Pause::~Pause() {
  if (statements_ != nullptr) --statements_->pauses_;
}

Statements::Statements(Tracer& tracer, std::string name, Location definition)
    : tracer_(tracer), name_(std::move(name)), definition_(definition), is_library_(is_library_code(definition)) {}

void Statements::begin(const std::vector<detail::Traced>& parameters) {
  parameter_count_ = parameters.size();
  for (size_t index = 0; index < parameters.size(); ++index) {
    variables_.mark_parameter(&parameters[index].tile, index, 0);
    for (size_t element = 0; element < parameters[index].views.size(); ++element)
      variables_.mark_parameter(&parameters[index].views[element], index, element);
  }
  --pauses_;
}

void Statements::made(const void* object, Variables::ValuePtr held, const void* original, Location location) {
  variables_.add(object, held, original, std::max<size_t>(frames_.size(), 1) - 1, is_in_source(location));
}

// A Tile that was declared with no value is first heard of here.
void Statements::assigned(const void* object, Variables::ValuePtr held) {
  if (!variables_.update(object, held)) made(object, held);
}

void Statements::named(const void* object, const void* copy, std::string_view name, ir::Value* value) {
  for (const void* each : {object, copy}) variables_.label(each, std::string(name), {});
  labels_.push_back({std::string(name), value, tracer_.region()});
}

void Statements::typed(uint32_t variable) {
  for (const auto& [op, operand, shown, regions] : literals_)
    if (ir::Value* value = shown == variable ? tracer_.value_within(variable, regions) : nullptr)
      op->operands[operand] = value;
  std::erase_if(literals_, [&](const Literal& literal) { return literal.variable == variable; });
}

// Whether it lies in the code that is followed, and not in the headers that this calls.
bool Statements::is_in_source(Location location) const {
  return location.line != 0 && !(is_library_ ? implements_language(location) : is_library_code(location));
}

Outline& Statements::outline_of(Location location) {
  Outlines& outlines = tracer_.unit().outlines;
  const auto found = outlines.find(location.file);
  return found != outlines.end() ? found->second
                                 : outlines.try_emplace(location.file, find_source(location)).first->second;
}

void Statements::reach(Location location) {
  if (pauses_ > 0 || !is_in_source(location)) return;
  const Pause pause(tracer_);
  Outline& file = outline_of(location);
  const Outline::Statement& statement = file.statement_at(position_of(location));
  if (frames_.empty()) start(file, statement);

  const Outline::Function* const function = statement.function != nullptr ? statement.function->frame : nullptr;
  auto frame = frames_.end();
  while (frame != frames_.begin() && (frame[-1].function != nullptr ? frame[-1].function->frame : nullptr) != function)
    --frame;
  const bool has_returned = frame != frames_.begin() && frame != frames_.end();
  if (has_returned) {
    frames_.erase(frame, frames_.end());
    variables_.return_to(frames_.size() - 1);
  } else if (frame == frames_.begin() && function != nullptr) {
    enter(file, *function);
  }
  frames_.back().file = &file;
  move_to(statement, has_returned);
}

// The lambda is written in the definition, or else it holds the first statement.
void Statements::start(Outline& file, const Outline::Statement& first) {
  Outline& home = outline_of(definition_);
  const Outline::Range definition = home.statement_at(position_of(definition_)).range;
  const auto written = std::ranges::find_if(home.functions(), [&](const Outline::Function& function) {
    return definition.contains(function.body.begin) && function.parameters.size() == parameter_count_;
  });
  frames_.push_back(written != home.functions().end() ? Frame{&home, &*written} : Frame{&file, first.function});
  const Frame& root = frames_[0];
  if (root.function == nullptr || root.function->parameters.size() != parameter_count_)
    return variables_.name_parameters({}, {});
  variables_.name_parameters(root.function->parameters, {root.file, root.function->body});
}

// The statement that calls the helper may have done nothing else, and so be found only in the text.
void Statements::enter(Outline& file, const Outline::Function& helper) {
  Frame& caller = frames_.back();
  if (caller.function != nullptr) {
    const Position from = std::max(caller.searched, caller.function->body.begin);
    const Outline::Call call = caller.file->call_of(helper.name, {from, caller.function->body.end});
    if (call.position.line != 0) {
      move_to(caller.file->statement_at(call.position), false);
      caller.searched = {call.position.line, call.position.column + 1};
      variables_.name_arguments(helper.parameters, {&file, helper.body}, call, *caller.file, frames_.size() - 1);
    }
  }
  caller.callee = helper.name;
  frames_.push_back({&file, &helper});
}

void Statements::move_to(const Outline::Statement& next, bool has_returned) {
  Frame& frame = frames_.back();
  const Outline::Statement* const last = frame.statement;
  if (last == &next) {
    if (has_returned) mark(Kind::resumed);
    return;
  }
  name_declared(frame, next);
  const bool is_resumed = last != nullptr && next.has_body && next.range.contains(last->range.begin);
  frame.statement = &next;
  if (!is_resumed) frame.searched = next.range.begin;
  mark(last == nullptr ? Kind::entry : is_resumed ? Kind::resumed : Kind::plain);
}

// A wrong name is worse than none, so the counts must agree unless the types are spelled out.
void Statements::name_declared(const Frame& frame, const Outline::Statement& next) {
  std::vector<std::pair<Outline::Name, Variables::Scope>> own, all;
  const Outline::Statement* const last = frame.statement;
  const Position from = last != nullptr             ? last->range.begin
                        : frame.function != nullptr ? frame.function->body.begin
                                                    : next.range.begin;
  for (const Outline::Statement& statement : frame.file->statements()) {
    if (statement.range.begin < from || !statement.scope.contains(next.range.begin)) continue;
    // One that was not reached has only copied a view, or called the same helper again.
    const bool calls = frame.file->call_of(frame.callee, statement.range).position.line != 0;
    for (const Outline::Name& name : statement.names) {
      if (&statement == last) own.push_back({name, {frame.file, statement.scope}});
      if (&statement == last || name.holds == Holds::one || calls) all.push_back({name, {frame.file, statement.scope}});
    }
  }
  const size_t depth = frames_.size() - 1, gained = variables_.count_new(depth);
  const size_t surplus = gained - std::min(gained, all.size());
  const size_t early = std::min(surplus, variables_.count_early_copies(depth, {frame.file, next.range}));
  const size_t count = gained - early;
  const auto holds = [&](Holds wanted) {
    return std::ranges::count(own, wanted, [](const auto& entry) { return entry.first.holds; });
  };
  if (own.empty() && count == 1 && last != nullptr && last->function != nullptr && !last->assigned.empty())
    own.push_back({{last->assigned, Holds::one}, {frame.file, last->function->frame->body}});
  else if (count == all.size() && holds(Holds::several) == 0) own = all;
  else if (count < own.size() || (own.size() > 1 && count > own.size() && holds(Holds::one) != std::ssize(own)))
    own.clear();
  variables_.name_new(depth, own, early);
}

void Statements::mark(Kind kind) {
  const Frame& frame = frames_.back();
  const Outline::Range range = frame.statement->range;
  const Location location(frame.file->path(), range.begin.line);
  ir::Statement statement{
      kind, std::ssize(frames_) - 1, frame.function != nullptr ? frame.function->body.begin.line : range.begin.line,
      (frame.statement->has_body ? range.begin : range.end).line, frames_.size() == 1 ? name_ : frame.function->name};
  const auto show = [&](const std::string& name, ir::Value* value) {
    if (std::ranges::count(statement.names, name) > 0) return;
    statement.names.push_back(name);
    statement.values.push_back(value);
  };
  const size_t earlier_literals = literals_.size();
  for (const auto& [name, held] : variables_.visible_at(*frame.file, range.begin)) {
    if (!tracer_.is_usable(held.handle, held.is_view)) continue;
    if (held.is_view || tracer_.has_type(held.handle)) {
      show(name, held.is_view ? tracer_.recall(held.handle, location) : tracer_.read(held.handle, location));
      continue;
    }
    // Reading it would settle its type.
    literals_.push_back({nullptr, statement.values.size(), held.handle.index, tracer_.regions()});
    show(name, literal_value(tracer_.literal_of(held.handle), i64, {}, location));
  }
  for (auto label = labels_.rbegin(); label != labels_.rend(); ++label)
    if (tracer_.is_open(label->region)) show(label->name, label->value);
  if (tracer_.inside(RegionKind::items)) {
    const ItemIds& ids = tracer_.item_ids;
    ir::Value* first = emit({ir::Opcode::mul, {ids.subgroup, index_constant(subgroup_size(), location)}}, location);
    show("$item", emit({ir::Opcode::add, {first, ids.lane}}, location));
  }
  tracer_.build(statement.draft(), location);
  for (Literal& literal : std::span(literals_).subspan(earlier_literals)) literal.op = tracer_.block().ops.back().get();
}

}  // namespace tegula::lang
