#include "lang/debug/variables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

namespace tegula::lang {

using Holds = Outline::Holds;

Variables::Object* Variables::find(const void* address) {
  const auto found = std::ranges::find(objects_, address, &Object::address);
  return found != objects_.end() ? &*found : nullptr;
}

Variables::Object* Variables::find(std::string_view name, const Outline& file, Position position) {
  for (auto object = objects_.rbegin(); object != objects_.rend(); ++object)
    for (const Label& label : object->labels)
      if (label.name == name && label.holds_at(file, position)) return &*object;
  return nullptr;
}

void Variables::add(const void* object, ValuePtr held, const void* original, size_t frame, bool has_line) {
  Object made{object, held, original, frame, has_line};
  if (const Object* source = find(original)) made.parameter = source->parameter;
  objects_.push_back(std::move(made));
}

bool Variables::update(const void* object, ValuePtr held) {
  Object* const known = find(object);
  if (known != nullptr) known->held = held;
  return known != nullptr;
}

void Variables::remove(const void* object) {
  std::erase_if(objects_, [&](const Object& each) { return each.address == object; });
}

void Variables::label(const void* object, std::string name, Scope scope) {
  if (Object* const known = find(object)) known->labels.push_back({std::move(name), scope});
}

void Variables::mark_parameter(const void* object, size_t parameter, size_t element) {
  if (Object* const known = find(object)) known->parameter = {parameter, element};
}

// The last copy is the lambda's own.
void Variables::name_parameters(std::span<const Outline::Name> parameters, Scope scope) {
  std::set<std::pair<size_t, size_t>> named;
  for (auto object = objects_.rbegin(); object != objects_.rend(); ++object) {
    const auto parameter = std::exchange(object->parameter, {});
    if (!parameter) continue;
    object->is_new = false;
    if (parameter->first >= parameters.size() || !named.insert(*parameter).second) continue;
    const Outline::Name& name = parameters[parameter->first];
    if (name.text.empty()) continue;
    object->labels.push_back(
        {name.holds == Holds::several ? fmt::format("{}[{}]", name.text, parameter->second) : name.text, scope});
  }
}

// C++ evaluates arguments in any order, so of those that are more than a name, just one can be told.
void Variables::name_arguments(std::span<const Outline::Name> parameters, Scope scope, const Outline::Call& call,
                               const Outline& caller, size_t frame) {
  std::vector<Object*> fresh;
  for (Object& object : objects_)
    if (object.is_new && object.frame == frame) fresh.push_back(&object);
  std::vector<const Outline::Name*> computed;
  for (size_t index = 0; index < std::min(parameters.size(), call.arguments.size()); ++index) {
    const Outline::Name& parameter = parameters[index];
    if (parameter.holds == Holds::none || parameter.holds == Holds::several) continue;
    Object* given = find(call.arguments[index], caller, call.position);
    if (given == nullptr) {
      computed.push_back(&parameter);
      continue;
    }
    const auto copy = std::ranges::find(fresh, given->address, &Object::original);
    if (copy != fresh.end() && (!parameter.is_reference || given->held.is_view)) {
      given = *copy;
      fresh.erase(copy);
    }
    given->labels.push_back({parameter.text, scope});
  }
  if (computed.size() == 1 && computed[0]->holds == Holds::one && fresh.size() == 1)
    fresh[0]->labels.push_back({computed[0]->text, scope});
}

size_t Variables::count_new(size_t frame) const {
  return std::ranges::count_if(objects_, [&](const Object& object) { return object.is_new && object.frame == frame; });
}

// Whether its original still lives, and is a variable that the statement names or one that has no name yet.
bool Variables::may_be_copied_by(const Object& copy, const Scope& statement) const {
  const std::span older(objects_.data(), &copy);
  const auto original = std::ranges::find(older, copy.original, &Object::address);
  if (copy.has_line || original == older.end()) return false;
  return original->is_new || std::ranges::any_of(original->labels, [&](const Label& label) {
           return statement.file->mentions(label.name.substr(0, label.name.find('[')), statement.range);
         });
}

size_t Variables::count_early_copies(size_t frame, const Scope& next) const {
  size_t count = 0;
  for (auto object = objects_.rbegin(); object != objects_.rend(); ++object, ++count)
    if (!object->is_new || object->frame != frame || !may_be_copied_by(*object, next)) break;
  return count;
}

void Variables::name_new(size_t frame, std::span<const std::pair<Outline::Name, Scope>> names, size_t early) {
  std::vector<Object*> fresh;
  for (Object& object : std::span(objects_).first(objects_.size() - early))
    if (object.frame == frame && std::exchange(object.is_new, false)) fresh.push_back(&object);
  const bool are_numbered = names.size() == 1 && names[0].first.holds != Holds::one &&
                            (names[0].first.holds == Holds::several || fresh.size() > 1);
  if (are_numbered) std::ranges::sort(fresh, std::less(), &Object::address);
  for (size_t index = 0; index < fresh.size() && (are_numbered || index < names.size()); ++index) {
    const auto& [name, scope] = names[are_numbered ? 0 : index];
    fresh[index]->labels.push_back({are_numbered ? fmt::format("{}[{}]", name.text, index) : name.text, scope});
  }
}

void Variables::return_to(size_t frame) {
  for (Object& object : objects_) {
    if (object.frame <= frame) continue;
    object.frame = frame;
    object.is_new = true;
    std::erase_if(object.labels, [](const Label& label) { return label.scope.file != nullptr; });
  }
}

std::vector<std::pair<std::string, Variables::ValuePtr>> Variables::visible_at(const Outline& file,
                                                                               Position position) const {
  std::vector<std::pair<std::string, ValuePtr>> visible;
  for (const Object& object : objects_)
    for (const Label& label : object.labels) {
      if (!label.holds_at(file, position)) continue;
      std::erase_if(visible, [&](const auto& hidden) { return hidden.first == label.name; });
      visible.emplace_back(label.name, object.held);
    }
  return visible;
}

}  // namespace tegula::lang
