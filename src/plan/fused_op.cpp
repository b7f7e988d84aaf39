// Traces a fused op: a template of src/kernels, with the instructions as its hooks.

#include "plan/fused_op.hpp"

#include <algorithm>
#include <map>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/shape.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using Kind = Instruction::Kind;
using kernels::At;
using kernels::Loops;
using Views = std::vector<View>;

Tile trace_elementwise(Opcode code, DType type, const std::vector<Tile>& x) {
  switch (code) {
    case Opcode::neg: return -x[0];
    case Opcode::abs: return abs(x[0]);
    case Opcode::bit_not: return type == boolean ? !x[0] : ~x[0];
    case Opcode::floor: return floor(x[0]);
    case Opcode::ceil: return ceil(x[0]);
    case Opcode::round: return round(x[0]);
    case Opcode::sqrt: return sqrt(x[0]);
    case Opcode::add: return x[0] + x[1];
    case Opcode::sub: return x[0] - x[1];
    case Opcode::mul: return x[0] * x[1];
    case Opcode::div: return x[0] / x[1];
    case Opcode::rem: return x[0] % x[1];
    case Opcode::min: return tegula::minimum(x[0], x[1]);
    case Opcode::max: return tegula::maximum(x[0], x[1]);
    case Opcode::bit_and: return x[0] & x[1];
    case Opcode::bit_or: return x[0] | x[1];
    case Opcode::bit_xor: return x[0] ^ x[1];
    case Opcode::shl: return x[0] << x[1];
    case Opcode::shr: return x[0] >> x[1];
    case Opcode::fma: return fma(x[0], x[1], x[2]);
    case Opcode::eq: return x[0] == x[1];
    case Opcode::ne: return x[0] != x[1];
    case Opcode::lt: return x[0] < x[1];
    case Opcode::le: return x[0] <= x[1];
    case Opcode::select: return tegula::select(x[0], x[1], x[2]);
    case Opcode::cast: return cast(x[0], type);
    case Opcode::rsqrt: return rsqrt(x[0]);
    case Opcode::exp: return exp(x[0]);
    case Opcode::log: return log(x[0]);
    case Opcode::log2: return log2(x[0]);
    case Opcode::log10: return log10(x[0]);
    case Opcode::pow: return pow(x[0], x[1]);
    case Opcode::sin: return sin(x[0]);
    case Opcode::cos: return cos(x[0]);
    case Opcode::tanh: return tanh(x[0]);
    case Opcode::erf: return erf(x[0]);
    case Opcode::sigmoid: return sigmoid(x[0]);
    case Opcode::gelu: return gelu(x[0]);
    default: fail(ErrorKind::internal, "a graph cannot hold the op {}", ir::info(code).name);
  }
}

// Rounding between a kernel's ops would cost more than the ops do.
DType carried(DType type) {
  return is_half(type) && (target().kind == DeviceKind::gpu || target().kind == DeviceKind::cpu) ? f32 : type;
}

Tile trace_custom(const Custom& op, DType type, const std::vector<Tile>& operands) {
  const Tile result = op.on_tiles(operands);
  if (result.dtype() != type)
    fail(ErrorKind::argument, "the operator {} must give {}, but gave {}", op.name, type, result.dtype());
  return result;
}

// The values of a fused op's instructions in one tile, traced on demand. A value keeps an extent of 1 along the axes
// where it repeats.
class Evaluator {
 public:
  Evaluator(const FusedOp& fused, const Views& arguments, Shape tile)
      : instructions_(fused.instructions), arguments_(arguments), tile_(std::move(tile)) {}
  // For a prologue, whose reads are then defined.
  Evaluator(const FusedOp& fused, const Views& arguments)
      : instructions_(fused.instructions), arguments_(arguments), is_prologue_(true) {}

  void define(size_t index, const Tile& value) {
    values_.emplace(index, cast(value, carried(instructions_[index].dtype)));
  }

  Tile value(size_t index, const At& at) {
    if (!values_.contains(index)) define(index, compute(instructions_[index], at));
    return values_.at(index);
  }

  // A value that is stored in 16 bits reaches other kernels rounded, and so must its users in this one.
  Tile as_operand(size_t index, const At& at) {
    const Tile wide = value(index, at);
    for (const Instruction& store : instructions_) {
      if (store.kind != Kind::store || store.operands[0] != index) continue;
      if (const DType stored = arguments_[store.argument].dtype(); is_half(stored))
        return cast(cast(wide, stored), wide.dtype());
    }
    return wide;
  }

  // Computes all the values before it stores any, so that no load has to be kept safe from a store.
  void store_all(const At& at, const std::function<bool(const Instruction&)>& chosen) {
    std::vector<const Instruction*> stores;
    for (const Instruction& instruction : instructions_)
      if (instruction.kind == Kind::store && chosen(instruction)) stores.push_back(&instruction);
    for (const Instruction* instruction : stores) value(instruction->operands[0], at);
    for (const Instruction* instruction : stores)
      store(arguments_[instruction->argument], offsets(*instruction, at),
            broadcast(cast(value(instruction->operands[0], at), arguments_[instruction->argument].dtype()),
                      extents(*instruction)));
  }

  // Leaves out what repeats, which is small.
  void prefetch_all(const At& at, const std::vector<bool>& is_at_hand) const {
    for (const Instruction& access : instructions_) {
      // A GPU writes whole lines without reading them.
      if (access.kind == Kind::store && target().kind == DeviceKind::gpu) continue;
      if ((access.kind == Kind::load || access.kind == Kind::store) && !is_at_hand[access.argument] &&
          extents(access) == tile_)
        prefetch(arguments_[access.argument], offsets(access, at), tile_);
    }
  }

 private:
  static At offsets(const Instruction& access, const At& at) {
    At result;
    // The stages of a nest know nothing of its outer axes, where a tile is one element long.
    const size_t outer = at.size() - access.repeats.size();
    for (size_t axis = 0; axis < at.size(); ++axis)
      result.push_back(axis >= outer && access.repeats[axis - outer] ? Tile(int64_t{0}) : at[axis]);
    return result;
  }

  Shape extents(const Instruction& access) const {
    Shape shape = tile_;
    for (size_t axis = 0; axis < access.repeats.size(); ++axis)
      if (access.repeats[axis]) shape[axis + shape.size() - access.repeats.size()] = 1;
    return shape;
  }

  Tile compute(const Instruction& instruction, const At& at) {
    if (instruction.kind == Kind::literal) return kernels::literal(instruction.literal, instruction.dtype);
    if (instruction.kind == Kind::iota) return at[0] + iota(tile_, 0);
    // A prologue has no place in the space, and loads only single numbers.
    if (instruction.kind == Kind::load && is_prologue_) {
      const View& number = arguments_[instruction.argument];
      return load(number, At(number.rank(), Tile(int64_t{0})), {});
    }
    if (instruction.kind == Kind::load)
      return load(arguments_[instruction.argument], offsets(instruction, at), extents(instruction));
    std::vector<Tile> operands;
    operands.reserve(instruction.operands.size());
    for (const size_t operand : instruction.operands)
      operands.push_back(instruction.custom ? cast(as_operand(operand, at), instructions_[operand].dtype)
                                            : as_operand(operand, at));
    if (instruction.skips_rounding) return operands[0];
    if (instruction.custom) return trace_custom(*instruction.custom, instruction.dtype, operands);
    return trace_elementwise(instruction.code, instruction.dtype, operands);
  }

  const std::vector<Instruction>& instructions_;
  const Views& arguments_;
  Shape tile_;
  bool is_prologue_ = false;
  std::map<size_t, Tile> values_;
};

void trace_rows(const FusedOp& fused, const kernels::RowSchedule& schedule, const Views& arguments, const Loops& loops,
                const std::vector<bool>& is_at_hand) {
  kernels::for_rows(arguments[0], schedule, loops, [&](const kernels::Rows& rows) {
    Evaluator known(fused, arguments, schedule.tile);
    if (schedule.fetches_ahead) known.prefetch_all(rows.next_start(), is_at_hand);
    // A GPU can then have them all on their way before its first reduction.
    for (size_t index = 0; schedule.whole && target().kind == DeviceKind::gpu && index < fused.instructions.size();
         ++index)
      if (fused.instructions[index].kind == Kind::load) known.value(index, rows.start());
    // Rows that fit in a tile keep every value. Longer ones keep only the reductions, and each pass computes the rest.
    const auto in_pass = [&](const auto& work) {
      Evaluator scratch = known;
      return work(schedule.whole ? known : scratch);
    };
    for (size_t index = 0; index < fused.instructions.size(); ++index) {
      const Instruction& instruction = fused.instructions[index];
      if (instruction.kind != Kind::reduce) continue;
      const size_t operand = instruction.operands[0];
      known.define(index,
                   rows.reduce(instruction.reduction, carried(fused.instructions[operand].dtype), [&](const At& at) {
                     return in_pass([&](Evaluator& values) { return values.as_operand(operand, at); });
                   }));
    }
    const auto is_per_row = [](const Instruction& store) { return std::ranges::count(store.repeats, true) > 0; };
    rows.sweep(
        [&](const At& at) { in_pass([&](Evaluator& values) { values.store_all(at, std::not_fn(is_per_row)); }); });
    known.store_all(rows.start(), is_per_row);
  });
}

kernels::Epilogue epilogue_of(const FusedOp& fused, const Views& views, std::vector<bool> is_at_hand) {
  const auto finish = [&fused, &views](const At& at, const Tile& result) {
    Evaluator values(fused, views, result.shape());
    values.define(0, result);
    values.store_all(at, [](const Instruction& /*store*/) { return true; });
  };
  return {finish, [&fused, &views, is_at_hand = std::move(is_at_hand)](const At& at, const Shape& tile) {
            Evaluator(fused, views, tile).prefetch_all(at, is_at_hand);
          }};
}

// A prologue's reads lie between its feed and the one before.
std::vector<kernels::Input> inputs_of(const FusedOp& fused, const Views& views, std::span<const View> operands) {
  std::vector<kernels::Input> inputs;
  std::vector<size_t> reads;
  for (size_t index = 0; index < fused.instructions.size(); ++index) {
    const Instruction& instruction = fused.instructions[index];
    if (instruction.kind == Kind::read) reads.push_back(index);
    if (instruction.kind != Kind::feed) continue;
    while (inputs.size() + 1 < instruction.argument) inputs.emplace_back(operands[inputs.size()]);
    Views sources;
    for (const size_t read : reads) sources.push_back(views[fused.instructions[read].argument]);
    const auto prologue = [&fused, &views, &instruction,
                           own = std::exchange(reads, {})](const std::vector<Tile>& tiles) {
      Evaluator values(fused, views);
      for (size_t source = 0; source < tiles.size(); ++source) values.define(own[source], tiles[source]);
      return values.value(instruction.operands[0], {});
    };
    inputs.emplace_back(std::move(sources), instruction.dtype, prologue);
  }
  while (inputs.size() < operands.size()) inputs.emplace_back(operands[inputs.size()]);
  return inputs;
}

void trace(const FusedOp& fused, const Schedule& schedule, const Views& views, const std::array<Tile, 2>& pad,
           const Loops& loops, const kernels::EarlierStages& earlier, const std::vector<bool>& is_at_hand) {
  if (!fused.family) return trace_rows(fused, std::get<kernels::RowSchedule>(schedule), views, loops, is_at_hand);
  const kernels::Epilogue finish = epilogue_of(fused, views, is_at_hand);
  const std::span operands = std::span(views).subspan(1, kernels::operand_count(*fused.family));
  const std::vector<kernels::Input> inputs = inputs_of(fused, views, operands);
  kernels::trace(*fused.family, schedule, {views[0], operands, inputs, pad, loops, finish, earlier});
}

}  // namespace

kernels::Convolution FusedOp::window() const {
  if (anchor() == Op::convolution) return std::get<kernels::Convolution>(family.value());
  return anchor() == Op::pool ? std::get<kernels::Pool>(family.value()).window : kernels::Convolution{};
}

std::string FusedOp::name() const {
  constexpr std::string_view reductions[] = {"sum", "product", "rowmax", "rowmin", "argmax"};
  std::vector<std::string_view> words;
  if (custom) return custom->name;
  size_t in_prologues = 0;
  for (const Instruction& instruction : instructions) {
    if (instruction.kind == Kind::feed) in_prologues = words.size();
    if (instruction.kind == Kind::iota) words.emplace_back("iota");
    if (instruction.kind == Kind::elementwise && !instruction.skips_rounding)
      words.push_back(instruction.custom ? std::string_view(instruction.custom->name)
                                         : ir::info(instruction.code).name);
    if (instruction.kind == Kind::reduce) words.push_back(reductions[static_cast<size_t>(instruction.reduction)]);
  }
  if (family)
    words.emplace(words.begin() + in_prologues, window().winograd != 0 ? "winograd" : info(op_of(*family)).name);
  std::string text;
  for (const std::string_view word : words) text.append(text.empty() ? "" : "_").append(word);
  return text.empty() ? "copy" : text;
}

bool FusedOp::stores_to(size_t argument) const {
  if (const size_t operands = family ? kernels::operand_count(*family) : 0; argument <= operands)
    return (argument == 1 && traits().updates) || argument + traits().side_results > operands;
  return std::ranges::any_of(instructions, [&](const Instruction& access) {
    return access.kind == Kind::store && access.argument == argument;
  });
}

std::string KernelKey::name() const {
  std::string text;
  for (const FusedOp& fused : fused_ops) text.append(text.empty() ? "" : "+").append(fused.name());
  return text;
}

Kernel make_kernel(const KernelKey& key) {
  if (const auto& custom = key.fused_ops[0].custom) return custom->kernel.value();
  const auto body = [key](const Scalar& first, const Scalar& second, const Scalar& third, const Args& arguments) {
    const auto stage = [&](size_t index, const Views& views, const std::array<Tile, 2>& pad, const Loops& loops,
                           const kernels::EarlierStages& earlier) {
      // On a GPU, only an epilogue has time to wait for a prefetch.
      const bool prefetches = target().kind == DeviceKind::cpu ||
                              (target().kind == DeviceKind::gpu && key.fused_ops[index].family.has_value());
      std::vector<bool> is_at_hand(views.size(), !prefetches);
      for (size_t argument = 0; key.nest && argument < views.size(); ++argument)
        if (key.nest->stages[index].arguments[argument].part == kernels::Nest::Part::scratch)
          is_at_hand[argument] = true;
      trace(key.fused_ops[index], key.schedules[index], views, pad, loops, earlier, is_at_hand);
    };
    if (key.nest) kernels::run_nest(*key.nest, {first, second, third}, arguments, stage);
    else stage(0, arguments, {first, second}, kernels::as_tasks, [] {});
  };
  // Which products could be contracted depends on what else is in the kernel, or in one pass over its rows. So a value
  // that is computed twice would have two roundings, and x - max(x) need not be 0 anywhere. Templates and operators
  // ask for their fmas.
  const bool is_repeated = std::ranges::any_of(key.fused_ops, &FusedOp::is_recomputed);
  return {key.name(),
          body,
          {.vectorise = false, .rough = !is_repeated, .contract = false, .tf32 = key.fused_ops[0].allows_tf32}};
}

}  // namespace tegula::graph
