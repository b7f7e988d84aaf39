#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tegula/view.hpp"

namespace tegula {

namespace runtime {
class Program;
}

// A parameter that takes a run-time number, of the C++ type passed to submit.
struct Scalar : Tile {
  explicit Scalar(const Tile& tile) : Tile(tile) {}
  using Tile::operator=;
};

// A parameter that takes a list of buffers. The kernel may read and write each.
struct Args : std::vector<View> {
  explicit Args(std::vector<View> views) : std::vector<View>(std::move(views)) {}
};

namespace detail {

enum class Parameter : std::uint8_t { in, out, in_out, scalar, list };

// What a traced body receives for one parameter.
struct Traced {
  std::vector<View> views;
  Tile tile;
};

template <class T>
constexpr Parameter parameter_of() {
  if constexpr (std::derived_from<T, In>) return Parameter::in;
  else if constexpr (std::derived_from<T, Out>) return Parameter::out;
  else if constexpr (std::derived_from<T, InOut>) return Parameter::in_out;
  else if constexpr (std::same_as<T, Scalar>) return Parameter::scalar;
  else if constexpr (std::same_as<T, Args>) return Parameter::list;
  else static_assert(sizeof(T) == 0, "a kernel's parameters are tg::In, tg::Out, tg::InOut, tg::Scalar and tg::Args");
}

TEGULA_API void declare_plane(const View& view);

template <class T>
T unpack(const Traced& traced) {
  if constexpr (std::same_as<T, Plane<In>> || std::same_as<T, Plane<Out>> || std::same_as<T, Plane<InOut>>)
    declare_plane(traced.views.at(0));
  if constexpr (std::same_as<T, Args>) return Args(traced.views);
  else if constexpr (std::derived_from<T, Tile>) return T(traced.tile);
  else return T(traced.views.at(0));
}

// A lambda with its parameter types erased. It returns an empty Tile in place of nothing.
using Body = std::function<Tile(const std::vector<Traced>&)>;

template <class Result, class... Parameters>
Body erase(std::function<Result(Parameters...)> body) {
  return [body = std::move(body)](const std::vector<Traced>& traced) -> Tile {
    auto values = [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return std::tuple{unpack<std::remove_cvref_t<Parameters>>(traced[Index])...};
    }(std::index_sequence_for<Parameters...>{});
    if constexpr (std::is_void_v<Result>) {
      std::apply(body, values);
      return {};
    } else {
      return std::apply(body, values);
    }
  };
}

template <class... Parameters>
std::vector<Parameter> parameters_of(const std::function<void(Parameters...)>& /*body*/) {
  return {parameter_of<std::remove_cvref_t<Parameters>>()...};
}

}  // namespace detail

struct KernelOptions {
  bool vectorise = true;  // whether scalar loops may become vector code
  bool strict = false;    // whether their floating-point sums and products must keep their order
  bool rough = false;     // whether a GPU may take faster maths, if the kernel multiplies or writes only 16-bit floats
  bool contract = true;   // whether a * b + c may become an fma, which rounds once
  bool tf32 = false;      // whether a GPU's tensor cores may take f32 factors, rounded to TF32
};

// A lambda that is run once for each specialisation, to record what it does. Copies share their compiled code.
class TEGULA_API Kernel {
 public:
  template <class Lambda>
  Kernel(std::string name, const Lambda& body, KernelOptions options = {},
         detail::Where where = detail::Where::current())
      : Kernel(std::move(name), detail::parameters_of(std::function(body)), detail::erase(std::function(body)), options,
               where) {}

  const std::string& name() const;

 private:
  friend struct detail::Internals;
  Kernel(std::string name, std::vector<detail::Parameter> parameters, detail::Body body, KernelOptions options,
         detail::Where where);

  std::shared_ptr<runtime::Program> program_;
};

struct FunctionOptions {
  bool inlined = true;  // a function that calls itself never is
  int depth = 64;       // how many of its calls may be in progress, from 1 to 1000; one more is a fault
  // What a function that calls itself returns, if not a tile like its first tile argument: a scalar of this type.
  std::optional<DType> result = {};
};

namespace detail {

struct Routine {
  std::string name;
  Body body;
  std::vector<bool> views;  // which parameters are views
  bool returns;
  FunctionOptions options;
  Where where;
};

template <class Result, class... Parameters>
std::shared_ptr<const Routine> routine_of(std::string name, const std::function<Result(Parameters...)>& body,
                                          FunctionOptions options, Where where) {
  const std::vector<bool> views = {std::derived_from<std::remove_cvref_t<Parameters>, View>...};
  return std::make_shared<Routine>(
      Routine{std::move(name), erase(body), views, !std::is_void_v<Result>, options, where});
}

}  // namespace detail

// A function that kernels call. It takes tiles and views, returns a Tile or nothing, and is traced once for each list
// of argument types. It sees none of its caller's values.
class TEGULA_API Function {
  // An argument that brings the line of the call.
  struct First {
    template <class Value>
      requires std::convertible_to<Value, Tile> || std::derived_from<Value, View>
    First(const Value& value, detail::Where line = detail::Where::current()) : traced(pack(value)), where(line) {}
    detail::Traced traced;
    detail::Where where;
  };

 public:
  template <class Lambda>
  Function(std::string name, const Lambda& body, FunctionOptions options = {},
           detail::Where where = detail::Where::current())
      : routine_(detail::routine_of(std::move(name), std::function(body), options, where)) {}

  Tile operator()(detail::Where where = detail::Where::current()) const { return call({}, where); }
  template <class... Values>
  Tile operator()(const First& first, const Values&... values) const {
    return call({first.traced, pack(values)...}, first.where);
  }

 private:
  static detail::Traced pack(const View& view) { return {{view}, {}}; }
  static detail::Traced pack(const Tile& tile) { return {{}, tile}; }
  Tile call(const std::vector<detail::Traced>& arguments, detail::Where where) const;

  std::shared_ptr<const detail::Routine> routine_;
};

}  // namespace tegula
