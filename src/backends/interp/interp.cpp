// The reference device. It runs the IR as it stands, one op and one task after another, and so defines what it means.

#include "backends/interp/interp.hpp"

#include <algorithm>
#include <unordered_map>

#include "backends/interp/tiles.hpp"
#include "backends/interp/views.hpp"
#include "ir/scalar.hpp"
#include "runtime/program.hpp"
#include "runtime/reports.hpp"

namespace tegula::interp {
namespace {

using ir::Block;
using ir::Family;
using ir::Op;
using ir::Opcode;
using ir::Value;

using Tiles = std::vector<Elements>;
// One for each element of a tile, null where the element is outside.
using Addresses = std::vector<std::byte*>;

class Interpreter {
 public:
  explicit Interpreter(const runtime::Launch& launch) : launch_(launch), module_(launch.executable->module) {}

  void run() {
    const Block& body = *module_.kernel.body;
    for (size_t index = 0; index < body.arguments.size(); ++index) {
      const Value* parameter = body.argument(index);
      const auto words = std::span(launch_.words).subspan(runtime::first_word(module_, index));
      if (parameter->type.is_view()) define(parameter, View(parameter->type, module_.parameters[index], words));
      else tiles_[parameter] = {words[0]};
    }
    run(body, {});
  }

 private:
  const Elements& tile(const Value* value) const { return tiles_.at(value); }
  Word scalar(const Value* value) const { return tile(value)[0]; }
  const View& view(const Value* value) const { return *views_.at(value); }
  void define(const Value* value, View made) { views_[value] = &(made_views_[value] = std::move(made)); }

  Tiles tiles(const Op& op, size_t first = 0) const {
    Tiles result;
    for (const Value* operand : std::span(op.operands).subspan(first)) result.push_back(tile(operand));
    return result;
  }

  std::vector<Word> scalars(const Op& op, size_t first = 0) const {
    std::vector<Word> result;
    for (const Value* operand : std::span(op.operands).subspan(first)) result.push_back(scalar(operand));
    return result;
  }

  // Returns what the block yields.
  Tiles run(const Block& block, Tiles arguments) {
    for (size_t index = 0; index < arguments.size(); ++index)
      tiles_[block.argument(index)] = std::move(arguments[index]);
    for (const auto& op : std::span(block.ops).first(block.ops.size() - 1)) step(*op);
    return tiles(block.terminator());
  }

  void step(const Op& op) {
    switch (op.info().family) {
      case Family::view: return view_op(op);
      case Family::access: return access(op, [&] { return addresses_in_view(op); });
      case Family::lowered:
        if (op.code == Opcode::stride || op.code == Opcode::window) return view_op(op);
        return access(op, [&] { return addresses_in_memory(op); });
      case Family::control: {
        Tiles results = control(op);
        for (size_t index = 0; index < op.results.size(); ++index) tiles_[op.result(index)] = std::move(results[index]);
        return;
      }
      case Family::report: return report(op);
      default: {
        std::vector<const Elements*> operands;
        for (const Value* operand : op.operands) operands.push_back(&tile(operand));
        tiles_[op.result()] = compute(op, operands);
      }
    }
  }

  void view_op(const Op& op) {
    if (op.code == Opcode::scratch) return define(op.result(), View(op.result()->type));
    const View& parent = view(op.operands[0]);
    if (!op.result()->type.is_tile()) return define(op.result(), View(op, parent, scalars(op, 1)));
    const Shape& numbers = op.code == Opcode::extent ? parent.extents() : parent.memory().strides;
    tiles_[op.result()] = {numbers[static_cast<size_t>(op.attributes[0])]};
  }

  // A tile of this shape whose first element is at `at`. It lies along the view's last axes.
  static Addresses block_addresses(const View& view, std::span<const Word> at, const Shape& shape) {
    Addresses addresses(static_cast<size_t>(element_count(shape)));
    Shape position(shape.size());
    Index index{};
    for (std::byte*& address : addresses) {
      std::ranges::copy(at, index.begin());
      for (size_t axis = 0; axis < shape.size(); ++axis) index[at.size() - shape.size() + axis] += position[axis];
      address = view.locate(index);
      tegula::advance(position, shape);
    }
    return addresses;
  }

  Addresses addresses_in_view(const Op& op) const {
    const View& source = view(op.operands[0]);
    const auto indices = std::span(op.operands).subspan(1, source.extents().size());
    const Shape& shape = (op.results.empty() ? op.operands.back() : op.result())->shape();
    if (op.code == Opcode::load || op.code == Opcode::store || op.code == Opcode::valid) {
      std::vector<Word> at;
      for (const Value* value : indices) at.push_back(scalar(value));
      return block_addresses(source, at, shape);
    }
    Addresses addresses(static_cast<size_t>(element_count(shape)));
    Index index{};
    for (size_t element = 0; element < addresses.size(); ++element) {
      for (size_t axis = 0; axis < indices.size(); ++axis) index[axis] = tile(indices[axis])[element];
      addresses[element] = source.locate(index);
    }
    return addresses;
  }

  Addresses addresses_in_memory(const Op& op) const {
    const View& source = view(op.operands[0]);
    if (op.code == Opcode::read || op.code == Opcode::write)
      return block_addresses(source, Shape(source.extents().size()), source.extents());
    const Elements& offsets = tile(op.operands[1]);
    const Elements& mask = tile(op.operands[2]);
    Addresses addresses(offsets.size());
    for (size_t element = 0; element < addresses.size(); ++element)
      if (mask[element] != 0) addresses[element] = source.memory().at(offsets[element]);
    return addresses;
  }

  // The last operand is the pad, or the values to write.
  void access(const Op& op, const auto& find_addresses) {
    if (op.info().effect == ir::Effect::hints) return;
    const Addresses addresses = find_addresses();
    const DType type = op.operands[0]->dtype();
    Elements result(addresses.size());
    if (op.code == Opcode::valid) {
      std::ranges::transform(addresses, result.begin(), [](const std::byte* at) { return at != nullptr ? 1 : 0; });
    } else if (op.info().effect == ir::Effect::reads) {
      const Word pad = scalar(op.operands.back());
      for (size_t at = 0; at < result.size(); ++at)
        result[at] = addresses[at] != nullptr ? read_word(addresses[at], type) : pad;
    } else {
      const Elements& values = tile(op.operands.back());
      const bool adds = op.code == Opcode::atomic_add || op.code == Opcode::add_at;
      for (size_t at = 0; at < result.size(); ++at) {
        if (addresses[at] == nullptr) continue;
        if (adds) result[at] = read_word(addresses[at], type);
        write_word(addresses[at], type, adds ? combine(Opcode::add, type, result[at], values[at]) : values[at]);
      }
    }
    if (!op.results.empty()) tiles_[op.result()] = std::move(result);
  }

  Tiles control(const Op& op) {
    switch (op.code) {
      case Opcode::loop: return loop(op);
      case Opcode::loop_while: return loop_while(op);
      case Opcode::branch: return run(op.region(scalar(op.operands[0]) != 0 ? 0 : 1), {});
      case Opcode::phase: return phase(op);
      default: return call(op);
    }
  }

  Tiles loop(const Op& op) {
    Word index = scalar(op.operands[0]);
    const Word step = scalar(op.operands[2]);
    Tiles carried = tiles(op, 3);
    for (uint64_t trips = ir::trip_count(index, scalar(op.operands[1]), step); trips > 0; --trips) {
      carried.insert(carried.begin(), Elements{index});
      carried = run(op.region(), std::move(carried));
      index = combine(Opcode::add, i64, index, step);
    }
    return carried;
  }

  Tiles loop_while(const Op& op) {
    Tiles carried = tiles(op);
    while (true) {
      carried = run(op.region(0), std::move(carried));
      const bool goes_on = carried[0][0] != 0;
      carried.erase(carried.begin());
      if (!goes_on) return carried;
      carried = run(op.region(1), std::move(carried));
    }
  }

  Tiles phase(const Op& op) {
    const Shape counts = scalars(op);
    if (std::ranges::any_of(counts, [](int64_t count) { return count <= 0; })) return {};
    Shape position(counts.size());
    task_ = 0;
    do {
      Tiles indices;
      for (const int64_t index : position) indices.push_back({index});
      run(op.region(), std::move(indices));
      ++task_;
    } while (tegula::advance(position, counts));
    return {};
  }

  // No function calls itself, so each value has at most one live instance.
  Tiles call(const Op& op) {
    const Block& body = *module_.function_named(op.text)->body;
    for (size_t index = 0; index < op.operands.size(); ++index) {
      const Value* operand = op.operands[index];
      if (operand->type.is_tile()) tiles_[body.argument(index)] = tile(operand);
      else views_[body.argument(index)] = &view(operand);
    }
    return run(body, {});
  }

  // The host has already checked each `require`.
  void report(const Op& op) const {
    if (op.code == Opcode::print) runtime::print_site(launch_, op.attributes[0], tiles(op));
    if (op.code == Opcode::check && std::ranges::count(tile(op.operands[0]), 0) > 0)
      runtime::fail_check(launch_, op.attributes[0], task_);
  }

  const runtime::Launch& launch_;
  const ir::Module& module_;
  std::unordered_map<const Value*, Elements> tiles_;
  std::unordered_map<const Value*, const View*> views_;
  std::unordered_map<const Value*, View> made_views_;
  int64_t task_ = 0;
};

// The sizes are only a guide for templates; any would do.
constexpr Target reference_target = {.kind = DeviceKind::interp,
                                     .lanes = 8,
                                     .vector_registers = 16,
                                     .mma_rows = 4,
                                     .mma_columns = 8,
                                     .capacities = {int64_t{1} << 40, 0, 512 << 10, 32 << 10, 32 << 10, 1 << 30}};

class Backend final : public runtime::Backend {
 public:
  Backend() : runtime::Backend("interp", reference_target) {}

  std::string cache_key() const override { return {}; }
  std::string compile(const ir::Module& /*module*/) const override { return {}; }
  std::shared_ptr<const runtime::Code> load(std::string_view /*binary*/) const override {
    return std::make_shared<runtime::Code>();
  }
  int64_t panel_width(DType /*type*/) const override { return target().mma_columns; }
  void run(std::span<const runtime::Launch> launches, int /*threads*/) const override {
    for (const runtime::Launch& launch : launches) Interpreter(launch).run();
  }
};

}  // namespace

std::shared_ptr<runtime::Backend> make_backend() { return std::make_shared<Backend>(); }

}  // namespace tegula::interp
