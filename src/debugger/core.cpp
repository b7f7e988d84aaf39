#include "debugger/core.hpp"

#include <algorithm>

#include "debugger/session.hpp"

namespace tegula::debugger {

std::vector<std::pair<std::string, Value>> Frame::variables() const {
  std::vector<std::pair<std::string, Value>> variables;
  for (std::string& name : ir::Statement::of(*statement).names)
    variables.emplace_back(std::move(name),
                           Value::of(statement->operands[variables.size()]->type, *slots[variables.size()]));
  return variables;
}

std::optional<Word> Core::item() const {
  for (const Frame& each : frames)
    if (each.statement->text.ends_with("\n$item")) return each.slots.back()->scalar();
  return std::nullopt;
}

const Frame& Core::frame(size_t level) const {
  if (level >= frames.size()) fail(ErrorKind::argument, "No stack: this core has begun no statement.");
  return frames[frames.size() - 1 - level];
}

Names Core::names(size_t level) const {
  auto variables = level < frames.size() ? frame(level).variables() : decltype(frame(level).variables())();
  const std::pair<std::string, std::optional<Word>> numbers[] = {
      {"task", task}, {"core", number}, {"cluster", cluster}, {"item", item()}};
  for (const auto& [name, value] : numbers)
    for (const char* prefix : {"", "$"})
      if (value) variables.emplace_back(prefix + name, Value::scalar(i64, *value));
  return [variables = std::move(variables)](const std::string& name) {
    const auto found = std::ranges::find(variables, name, &std::pair<std::string, Value>::first);
    return found != variables.end() ? std::optional(found->second) : std::nullopt;
  };
}

Areas Core::areas() const {
  Areas all = session_.addresses.arguments();
  all.insert(all.end(), scratches_.begin(), scratches_.end());
  return all;
}

std::string Core::text() const {
  const std::optional<Word> own_item = item();
  return fmt::format("task {}, {}cluster {}, core {}", task, own_item ? fmt::format("item {}, ", *own_item) : "",
                     cluster, number);
}

void Core::forget() {
  activity = Activity::idle;
  frames.clear();
  in_flight.clear();
  scratches_.clear();
  calls_ = 0;
}

void Core::start_task(int64_t its_task) {
  forget();
  activity = Activity::running;
  task = its_task;
}

// Its frames stay, since some faults show only now.
void Core::end_task(bool has_failed) {
  activity = has_failed ? Activity::failed : Activity::idle;
  session_.after_task(*this);
}

void Core::reach(const ir::Op& statement, interp::Slots values) {
  const int64_t depth = ir::Statement::depth_of(statement);
  while (!frames.empty() && frames.back().calls == calls_ && ir::Statement::depth_of(*frames.back().statement) >= depth)
    frames.pop_back();
  frames.push_back({&statement, values, calls_});
}

void Core::begin_statement() { session_.at_statement(*this); }

void Core::end_call(const ir::Op& call, interp::Slots results) {
  std::erase_if(frames, [&](const Frame& each) { return each.calls == calls_; });
  --calls_;
  session_.after_call(*this,
                      results.empty() ? std::nullopt : std::optional(Value::of(call.result()->type, *results[0])));
}

// An earlier area of the same op may have been freed since.
void Core::allocate(const interp::Memory& scratch, int64_t bytes, int64_t depth) {
  const Area area = session_.addresses.area_of(scratch, bytes, depth);
  std::erase_if(scratches_, [&](const Area& old) { return old.memory == area.memory && old.address == area.address; });
  scratches_.push_back(area);
}

// By the name of the oldest variable that sees the same memory.
std::string Core::side_text(const interp::View& view, const interp::Pieces& pieces) const {
  const auto first = std::ranges::find_if(pieces, &interp::Piece::first);
  std::string place = first != pieces.end() ? place_of(areas(), first->first).text() : "past its edge";
  for (const Frame& each : frames)
    for (size_t index = 0; index < each.slots.size(); ++index)
      if (each.statement->operands[index]->type.is_view() &&
          each.slots[index]->view.memory().value == view.memory().value)
        return fmt::format("{} ({})", ir::Statement::of(*each.statement).names[index], place);
  return place;
}

Word Core::issue(const ir::Op& op, Word token, std::span<const Word> after, const interp::View* to,
                 const interp::View* from) {
  if (token == 0) token = ++tokens_made_;
  InFlight& issued = in_flight[token] = {&op, {after.begin(), after.end()}};
  if (to == nullptr) return token;
  interp::Pieces written, read;
  to->beside(*from, written, read);
  for (const interp::Piece& piece : written) issued.bytes += piece.count * to->memory().element_bytes;
  issued.route = fmt::format("from {} to {}", side_text(*from, read), side_text(*to, written));
  return token;
}

void Core::begin_wait(const ir::Op& op) {
  activity = op.code == ir::Opcode::barrier ? Activity::at_barrier : Activity::awaiting;
  waits_at = &op;
}

void Core::end_wait(std::span<const Word> tokens) {
  activity = Activity::running;
  for (std::vector<Word> left(tokens.begin(), tokens.end()); !left.empty();) {
    const auto done = in_flight.extract(left.back());
    left.pop_back();
    if (!done.empty()) left.insert(left.end(), done.mapped().after.begin(), done.mapped().after.end());
  }
}

bool Core::is_stepped() const { return session_.steps(*this); }

}  // namespace tegula::debugger
