#include "emulator/instructions.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <regex>
#include <unordered_map>

#include "tegula/types.hpp"

namespace emulator {
namespace {

using Handler = void (*)(const Instruction&, Operands);

void meet(Barrier& barrier, size_t count, bool waits) {
  const uint32_t round = barrier.round;
  signal(barrier);
  if (barrier.arrived == count) barrier.open();
  if (!waits) return;
  wait_while(barrier.round, round);
  self().clock.join(barrier.opened);
}

void bar(const Instruction& instruction, Operands operands) {
  const Thread& thread = self();
  if (instruction.has("warp")) return meet(thread.warp().sync, warp_size, true);
  meet(thread.block->barriers.at(get<uint32_t>(operands[0])),
       operands.size() > 1 ? get<uint32_t>(operands[1]) : thread.place.threads, instruction.has("sync"));
}

void cluster_barrier(const Instruction& instruction, Operands /*operands*/) {
  if (instruction.has("wait")) meet(cluster().barrier, cluster().threads.size(), true);
}

void fence(const Instruction& instruction, Operands /*operands*/) {
  Thread& thread = self();
  if (instruction.has("proxy")) thread.fenced = thread.clock[thread.agent]++;
}

void shuffle(const Instruction& /*instruction*/, Operands operands) {
  with_warp(operands, [](std::span<const Operands> lanes) {
    for (const Operands lane : lanes) set(lane[0], lanes[get<uint32_t>(lane[2])][1].bits);
  });
}

void convert(const Instruction& instruction, Operands operands) {
  const std::string& to = instruction.words.end()[-2];
  const auto narrow = [&](const Operand& operand) -> uint32_t {
    return to.starts_with("bf16") ? tegula::bfloat16(get<float>(operand)).bits
                                  : tegula::float16(get<float>(operand)).bits;
  };
  if (to == "f32") set(operands[0], float(std::bit_cast<tegula::float16>(get<std::uint16_t>(operands[1]))));
  else if (to == "tf32") set(operands[0], rounded_to_tf32(get<uint32_t>(operands[1])));
  else if (to == "f16") set(operands[0], std::uint16_t(narrow(operands[1])));
  else set(operands[0], narrow(operands[1]) << 16 | narrow(operands[2]));
}

void arithmetic(const Instruction& instruction, Operands operands) {
  const std::string& name = instruction.words[0];
  const float a = get<float>(operands[1]), b = get<float>(operands.back());
  float result = name == "ex2"    ? std::exp2(a)
                 : name == "sqrt" ? std::sqrt(a)
                 : name == "rcp"  ? 1 / a
                 : name == "div"  ? a / b
                 : name == "max"  ? std::max(a, b)
                                  : std::min(a, b);
  if (std::isnan(a) || std::isnan(b)) result = NAN;
  set(operands[0], instruction.has("ftz") && !std::isnormal(result) && std::isfinite(result) ? result * 0 : result);
}

// Of two 16-bit floats in each operand.
void fma_pairs(const Instruction& instruction, Operands operands) {
  const auto half = [&]<class Half>(Half /*zero*/, int shift) -> uint32_t {
    const auto at = [&](size_t place) {
      return float(std::bit_cast<Half>(std::uint16_t(operands[place].bits >> shift)));
    };
    return Half(std::fma(at(1), at(2), at(3))).bits << shift;
  };
  const auto both = [&](auto zero) { return half(zero, 0) | half(zero, 16); };
  set(operands[0], instruction.has("f16x2") ? both(tegula::float16()) : both(tegula::bfloat16()));
}

// The last operand is the function's truth table.
void logic(const Instruction& /*instruction*/, Operands operands) {
  uint32_t result = 0;
  for (int bit = 0; bit < 32; ++bit) {
    const auto at = [&](size_t place) { return operands[place].bits >> bit & 1; };
    result |= uint32_t(operands[4].bits >> (4 * at(1) + 2 * at(2) + at(3)) & 1) << bit;
  }
  set(operands[0], result);
}

void move(const Instruction& instruction, Operands operands) {
  if (instruction.has("u64"))
    set(operands[0], std::chrono::steady_clock::now().time_since_epoch().count());  // the timer
  else set(operands[0], get<uint32_t>(operands[1]) | operands[2].bits << 32);
}

void store(const Instruction& instruction, Operands operands) {
  const size_t count = instruction.has("v4") ? 4 : 2;
  auto* const to = get<uint32_t*>(operands[0]);
  if (operands[0].bits % (4 * count) != 0) throw Fault{"a misaligned store"};
  for (size_t index = 0; index < count; ++index) to[index] = get<uint32_t>(operands[1 + index]);
}

void to_shared_address(const Instruction& /*instruction*/, Operands operands) {
  const Thread& thread = self();
  const auto rank = static_cast<uint32_t>(thread.block - cluster().blocks.data());
  set(operands[0], rank << Cluster::rank_shift | uint32_t(get<unsigned char*>(operands[1]) - thread.place.shared));
}

void map_address(const Instruction& /*instruction*/, Operands operands) {
  set(operands[0],
      get<uint32_t>(operands[2]) << Cluster::rank_shift | get<uint32_t>(operands[1]) % (1 << Cluster::rank_shift));
}

void trap(const Instruction& /*instruction*/, Operands /*operands*/) { throw Fault{"device-side assert triggered"}; }
void ignore(const Instruction& /*instruction*/, Operands /*operands*/) {}

Handler handler_for(const std::string& name) {
  static const std::map<std::string, Handler> handlers = {{"bar", bar},
                                                          {"barrier", cluster_barrier},
                                                          {"fence", fence},
                                                          {"shfl", shuffle},
                                                          {"cvt", convert},
                                                          {"ex2", arithmetic},
                                                          {"rcp", arithmetic},
                                                          {"sqrt", arithmetic},
                                                          {"div", arithmetic},
                                                          {"max", arithmetic},
                                                          {"min", arithmetic},
                                                          {"fma", fma_pairs},
                                                          {"lop3", logic},
                                                          {"mov", move},
                                                          {"st", store},
                                                          {"cvta", to_shared_address},
                                                          {"mapa", map_address},
                                                          {"trap", trap},
                                                          {"ldmatrix", ldmatrix},
                                                          {"mma", mma},
                                                          {"wgmma", wgmma},
                                                          {"mbarrier", mbarrier},
                                                          {"cp", cp},
                                                          {"prefetch", ignore},
                                                          {"setmaxnreg", ignore},
                                                          {"griddepcontrol", ignore}};
  if (!handlers.contains(name)) throw Fault{"the emulator lacks the instruction " + name};
  return handlers.at(name);
}

struct Parsed {
  Instruction instruction;
  Handler handler = nullptr;
  std::vector<std::pair<bool, uint64_t>>
      operands;  // whether each is a number of the text's own; and that, or its place
};

// Of a loop around one instruction, it takes just that one.
Parsed parse(std::string text) {
  static const std::regex opcode(R"([^ ;]+)"), word(R"([^.]+)"), operand(R"((%?)\b(0x[0-9a-f]+|\d+)\b)");
  if (const size_t label = text.find(": "); text.starts_with('{')) text.erase(0, label + 2);
  std::smatch found;
  std::regex_search(text, found, opcode);
  const std::string name = found.str(), rest = found.suffix();
  Parsed parsed;
  parsed.instruction.words.assign(std::sregex_token_iterator(name.begin(), name.end(), word), {});
  parsed.handler = handler_for(parsed.instruction.words[0]);
  for (std::sregex_iterator each(rest.begin(), rest.end(), operand); each != std::sregex_iterator(); ++each)
    parsed.operands.emplace_back(each->length(1) == 0, std::stoul(each->str(2), nullptr, 0));
  return parsed;
}

std::unordered_map<const char*, const Parsed*> by_address;

}  // namespace

bool Instruction::has(std::string_view word) const { return std::ranges::count(words, word) > 0; }

uint32_t rounded_to_tf32(uint32_t bits) {
  return std::isfinite(std::bit_cast<float>(bits)) ? (bits + 0x1000) & ~0x1fffU : bits;
}

void forget_instructions() { by_address.clear(); }

void execute(const char* text, const Operand* operands) {
  static std::map<std::string, Parsed> by_text;
  const Parsed*& known = by_address[text];
  if (known == nullptr) known = by_text.contains(text) ? &by_text.at(text) : &(by_text[text] = parse(text));
  const Parsed& parsed = *known;
  std::vector<Operand> in_order;
  in_order.reserve(parsed.operands.size());
  for (const auto& [is_number, value] : parsed.operands)
    in_order.push_back(is_number ? Operand{nullptr, value} : operands[value]);
  parsed.handler(parsed.instruction, in_order);
}

}  // namespace emulator
