#pragma once

// What an op holds beside its operands. Each struct lists its members in `fields`, from which the printer, the parser
// and the builder's hash all work.

#include <memory>
#include <optional>
#include <variant>

#include "graph/ir/custom.hpp"
#include "graph/ir/dim.hpp"
#include "ir/ops.hpp"
#include "kernels/families.hpp"
#include "tegula/buffer.hpp"

namespace tegula::graph {

using kernels::Reduction;

namespace attr {

struct None {
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  bool operator==(const None&) const = default;
};

struct Input {
  int64_t place = 0;  // among the graph's inputs; negative for a stand-in
  Dims strides = {};  // with none, it is row-major

  static void fields(auto& self, auto&& visit) {
    visit("place", self.place);
    visit("strides", self.strides);
  }
  bool operator==(const Input&) const = default;
};

// The text form leaves its elements out.
struct Constant {
  std::optional<Buffer> data = {};  // until the planner takes it

  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  bool operator==(const Constant& /*other*/) const { return false; }
};

// A small tensor that depends on shapes at most.
struct Known {
  Dims elements = {};  // in row-major order. A float is held as its Word

  static void fields(auto& self, auto&& visit) { visit("elements", self.elements); }
  bool operator==(const Known&) const = default;
};

struct Elementwise {
  ir::Opcode code{};
  std::shared_ptr<const Custom> custom = {};  // in place of `code`
  // Of a cast that only rounds an operator's result to 16 bits. A kernel that goes on with the value need not round it.
  bool is_loose = false;

  // The text form writes the code in place of the op's name.
  static void fields(auto& self, auto&& visit) {
    visit("custom", self.custom);
    visit("is_loose", self.is_loose);
  }
  bool operator==(const Elementwise&) const = default;
};

struct Reduce {
  Reduction reduction{};
  Shape axes = {};  // they stay, with extent 1

  static void fields(auto& self, auto&& visit) {
    visit("reduction", self.reduction);
    visit("axes", self.axes);
  }
  bool operator==(const Reduce&) const = default;
};

struct Transpose {
  Shape order = {};  // the operand's axis for each of the result's

  static void fields(auto& self, auto&& visit) { visit("order", self.order); }
  bool operator==(const Transpose&) const = default;
};

struct Slice {
  Dims starts = {};
  Shape steps = {};

  static void fields(auto& self, auto&& visit) {
    visit("starts", self.starts);
    visit("steps", self.steps);
  }
  bool operator==(const Slice&) const = default;
};

struct Unfold {
  int64_t step = 1;

  static void fields(auto& self, auto&& visit) { visit("step", self.step); }
  bool operator==(const Unfold&) const = default;
};

struct Concatenate {
  int64_t axis = 0;

  static void fields(auto& self, auto&& visit) { visit("axis", self.axis); }
  bool operator==(const Concatenate&) const = default;
};

struct Extend {
  int64_t axis = 0;

  static void fields(auto& self, auto&& visit) { visit("axis", self.axis); }
  bool operator==(const Extend&) const = default;
};

struct Loop {
  Dim iterations = 0;  // at most

  static void fields(auto& self, auto&& visit) { visit("iterations", self.iterations); }
  bool operator==(const Loop&) const = default;
};

struct Branch {
  Dim condition = 0;  // under which it is its first operand

  static void fields(auto& self, auto&& visit) { visit("condition", self.condition); }
  bool operator==(const Branch&) const = default;
};

// One result of a user's kernel. The results of one call are consecutive nodes.
struct Call {
  std::shared_ptr<const Custom> custom = {};
  int64_t result = 0, results = 1;

  static void fields(auto& self, auto&& visit) {
    visit("custom", self.custom);
    visit("result", self.result);
    visit("results", self.results);
  }
  bool operator==(const Call&) const = default;
};

// How a window moves, with an entry for each spatial axis. See WindowAxis.
struct Window {
  Shape sizes = {}, strides = {}, dilations = {};
  Dims pads = {};

  static void fields(auto& self, auto&& visit) {
    visit("sizes", self.sizes);
    visit("strides", self.strides);
    visit("dilations", self.dilations);
    visit("pads", self.pads);
  }
  bool operator==(const Window&) const = default;
};

struct ConvNchw {
  Window window = {};
  int64_t groups = 1;

  static void fields(auto& self, auto&& visit) {
    Window::fields(self.window, visit);
    visit("groups", self.groups);
  }
  bool operator==(const ConvNchw&) const = default;
};

struct PoolNchw {
  Window window = {};
  Reduction reduction{};

  static void fields(auto& self, auto&& visit) {
    visit("reduction", self.reduction);
    Window::fields(self.window, visit);
  }
  bool operator==(const PoolNchw&) const = default;
};

struct WeightGradient {
  kernels::Convolution convolution = {};
  Dims pads = {};

  static void fields(auto& self, auto&& visit) {
    kernels::Convolution::fields(self.convolution, visit);
    visit("pads", self.pads);
  }
  bool operator==(const WeightGradient&) const = default;
};

struct Softmax {
  Shape axes = {};

  static void fields(auto& self, auto&& visit) { visit("axes", self.axes); }
  bool operator==(const Softmax&) const = default;
};

struct Norm {
  Shape axes = {};
  double epsilon = 0;  // is added to the mean square

  static void fields(auto& self, auto&& visit) {
    visit("axes", self.axes);
    visit("epsilon", self.epsilon);
  }
  bool operator==(const Norm&) const = default;
};

struct Rope {
  bool interleaved = false;      // a pair is two neighbours, and not one element from each half
  bool has_wide_tables = false;  // they have a column for each element that is rotated, and not for each pair

  static void fields(auto& self, auto&& visit) {
    visit("interleaved", self.interleaved);
    visit("has_wide_tables", self.has_wide_tables);
  }
  bool operator==(const Rope&) const = default;
};

// As ops::Attention's members of these names.
struct Attention {
  double softcap = 0;
  bool has_bias = false, has_begin = false, has_end = false;
  bool may_see_nothing = false, has_padding = false;
  int64_t masks = 0;  // how many
  double mask_value = 0;
  bool clears_nan = false;
  bool has_statistics = false;

  static void fields(auto& self, auto&& visit) {
    visit("softcap", self.softcap);
    visit("has_bias", self.has_bias);
    visit("has_begin", self.has_begin);
    visit("has_end", self.has_end);
    visit("may_see_nothing", self.may_see_nothing);
    visit("has_padding", self.has_padding);
    visit("masks", self.masks);
    visit("mask_value", self.mask_value);
    visit("clears_nan", self.clears_nan);
    visit("has_statistics", self.has_statistics);
  }
  bool operator==(const Attention&) const = default;
};

struct AttentionGradient {
  Attention forward = {};
  int64_t operand = 0;  // of the `attention` op: the queries, the keys, the values or the bias

  static void fields(auto& self, auto&& visit) {
    visit("operand", self.operand);
    Attention::fields(self.forward, visit);
  }
  bool operator==(const AttentionGradient&) const = default;
};

struct Anchor {
  kernels::Family family = {};
  Dims pads = {};  // of a family that moves a window: above, and on the left

  static void fields(auto& self, auto&& visit) {
    std::visit([&](auto& own) { std::remove_cvref_t<decltype(own)>::fields(own, visit); }, self.family);
    visit("pads", self.pads);
  }
  bool operator==(const Anchor&) const = default;
};

}  // namespace attr

using Attributes =
    std::variant<attr::None, attr::Input, attr::Constant, attr::Known, attr::Elementwise, attr::Reduce, attr::Transpose,
                 attr::Slice, attr::Unfold, attr::Concatenate, attr::Extend, attr::Loop, attr::Branch, attr::Call,
                 attr::ConvNchw, attr::PoolNchw, attr::WeightGradient, attr::Softmax, attr::Norm, attr::Rope,
                 attr::Attention, attr::AttentionGradient, attr::Anchor>;

// Calls `visit` with the name of each member, and the member. `attributes` may be const.
void for_each_field(auto& attributes, auto&& visit) {
  std::visit([&](auto& own) { std::remove_cvref_t<decltype(own)>::fields(own, visit); }, attributes);
}

}  // namespace tegula::graph
