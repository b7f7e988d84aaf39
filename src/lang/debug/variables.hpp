#pragma once

// The Tile and View objects that live while a kernel is traced, and the names that its source gives them. C++ tells
// nothing of names, so the objects that a statement leaves behind are matched with the names that it declares.

#include <optional>
#include <span>

#include "lang/debug/outline.hpp"
#include "tegula/tile.hpp"

namespace tegula::lang {

class Variables {
 public:
  struct ValuePtr {
    detail::Handle handle;
    bool is_view = false;
  };
  // Where a name is good. With no file, that is anywhere.
  struct Scope {
    const Outline* file = nullptr;
    Outline::Range range = {};
  };

  // `frame` counts the C++ helpers in progress. An object's address serves only to tell it from others.
  // `has_line` says that the trace knew which statement made it.
  void add(const void* object, ValuePtr held, const void* original, size_t frame, bool has_line);
  // Returns whether the object was known.
  bool update(const void* object, ValuePtr held);
  void remove(const void* object);
  void label(const void* object, std::string name, Scope scope);

  // The objects that the traced function was given stand for this parameter, and so do their copies.
  void mark_parameter(const void* object, size_t parameter, size_t element);
  void name_parameters(std::span<const Outline::Name> parameters, Scope scope);
  void name_arguments(std::span<const Outline::Name> parameters, Scope scope, const Outline::Call& call,
                      const Outline& caller, size_t frame);

  // How many objects the frame has gained since its last statement began.
  size_t count_new(size_t frame) const;
  // How many of the last of those may belong to the next statement instead. The trace learns that a statement has begun
  // only at its first call that has a line, and a copy of a token or a view has none. So `wait({a, b})` copies its
  // tokens while the statement before it still seems to run.
  size_t count_early_copies(size_t frame, const Scope& next) const;
  // Gives each new object but the last `early` the name in its place; or, if there is one name, numbers them. They are
  // then no longer new.
  void name_new(size_t frame, std::span<const std::pair<Outline::Name, Scope>> names, size_t early);
  // What deeper frames leave behind is their result, and new to this one.
  void return_to(size_t frame);

  std::vector<std::pair<std::string, ValuePtr>> visible_at(const Outline& file, Position position) const;

 private:
  struct Label {
    std::string name;
    Scope scope;

    bool holds_at(const Outline& file, Position position) const {
      return scope.file == nullptr || (scope.file == &file && scope.range.contains(position));
    }
  };
  struct Object {
    const void* address;
    ValuePtr held;
    const void* original;
    size_t frame;
    bool has_line;
    bool is_new = true;
    std::optional<std::pair<size_t, size_t>> parameter = {};
    std::vector<Label> labels = {};
  };

  Object* find(const void* address);
  Object* find(std::string_view name, const Outline& file, Position position);
  bool may_be_copied_by(const Object& copy, const Scope& statement) const;

  std::vector<Object> objects_;  // the oldest first
};

}  // namespace tegula::lang
