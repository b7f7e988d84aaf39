// ldmatrix, mma.sync and wgmma. In all their fragments, a lane's *group* is lane / 4, and its *place* lane % 4.

#include <bit>

#include "emulator/instructions.hpp"
#include "tegula/types.hpp"

namespace emulator {
namespace {

// Of one instruction.
constexpr uint32_t depth_bytes = 32, rows = 16;

class Type {
 public:
  explicit Type(const std::string& name) : name_(name[0]), size_(name == "tf32" ? 4 : name.ends_with('8') ? 1 : 2) {}

  uint32_t size() const { return size_; }
  uint32_t depth() const { return depth_bytes / size_; }

  // Products of bytes, and their sums over one instruction, are exact as floats.
  float read(const unsigned char* at) const {
    uint32_t bits = 0;
    std::memcpy(&bits, at, size_);
    switch (name_) {
      case 't': return std::bit_cast<float>(bits & ~0x1fffU);
      case 'b': return std::bit_cast<float>(bits << 16);
      case 'f': return float(std::bit_cast<tegula::float16>(std::uint16_t(bits)));
      case 's': return std::int8_t(bits);
      default: return float(bits);
    }
  }

 private:
  char name_;
  uint32_t size_;
};

// The rows of `a`, or the columns of `b`.
using Lines = std::vector<std::array<float, depth_bytes>>;

// Each register has 4 bytes of a line. `a` has two lines in each lane, and `b` one.
Lines from_registers(std::span<const Operands> lanes, size_t first, uint32_t lines_in_lane, const Type& type) {
  Lines lines(size_t{8} * lines_in_lane);
  for (uint32_t lane = 0; lane < warp_size; ++lane)
    for (uint32_t index = 0; index < 2 * lines_in_lane; ++index) {
      const auto bytes = get<std::array<unsigned char, 4>>(lanes[lane][first + index]);
      for (uint32_t byte = 0; byte < 4; byte += type.size())
        lines[lane / 4 + index % lines_in_lane * 8][(index / lines_in_lane * 16 + lane % 4 * 4 + byte) / type.size()] =
            type.read(&bytes[byte]);
    }
  return lines;
}

void add_products(std::span<uint32_t> sums, uint32_t lane, const Lines& a, const Lines& b, const Type& type) {
  for (uint32_t slot = 0; slot < sums.size(); ++slot) {
    const auto &row = a[lane / 4 + slot / 2 % 2 * 8], &column = b[slot / 4 * 8 + lane % 4 * 2 + slot % 2];
    float products = 0;
    for (uint32_t k = 0; k < type.depth(); ++k) products += row[k] * column[k];
    sums[slot] = type.size() == 1 ? sums[slot] + uint32_t(std::int32_t(products))
                                  : std::bit_cast<uint32_t>(std::bit_cast<float>(sums[slot]) + products);
  }
}

Thread& thread_in_lane(uint32_t lane) { return cluster().threads[self().agent - self().lane() + lane]; }

// The 16-byte pieces of shared memory that a wgmma reads, each with the write that it must see.
using Pieces = std::vector<std::pair<uint32_t, Stamp>>;

// `count` lines from `first` on, by a matrix descriptor.
Lines from_memory(uint64_t descriptor, uint32_t first, uint32_t count, const Type& type, bool is_transposed,
                  Pieces& pieces) {
  if (descriptor >> 62 != 1) throw Fault{"the emulator has only the 128-byte swizzle"};
  const auto field = [&](int shift) { return uint32_t(descriptor >> shift & 0x3fff) << 4; };
  const uint32_t start = field(0), leading = field(16), stride = field(32);
  const Block& block = *self().block;
  Lines lines(count);
  for (uint32_t line = first; line < first + count; ++line)
    for (uint32_t k = 0; k < type.depth(); ++k) {
      const uint32_t at =
          swizzled(start + (is_transposed ? line / 64 * leading + line % 64 * 2 + k / 8 * stride + k % 8 * 128
                                          : line / 8 * stride + line % 8 * 128 + k * type.size()));
      if (at >= block.shared.size()) throw Fault{"a wgmma reads past the end of shared memory"};
      if (at % 16 == 0) pieces.emplace_back(at, block.shadow.last_write(at));
      lines[line - first][k] = type.read(&block.shared[at]);
    }
  return lines;
}

// It reads at any time from its start to its wait.
void note_reads(const Pieces& pieces, Thread& thread) {
  for (const auto& [at, write] : pieces) {
    if (thread.block->shadow.last_write(at) != write) throw Fault{"an operand is overwritten while a wgmma reads it"};
    if (write.agent < cluster().threads.size() && write.time > cluster().threads[write.agent].fenced)
      throw Fault{"a wgmma reads a write that no proxy fence has followed"};
    thread.block->shadow.read(at, 1, thread.now(), thread.clock);
  }
}

// Until it is waited for, the thread's own registers hold NaNs.
std::span<uint32_t> start_sums(Thread& thread, Operands outputs, bool adds) {
  auto& [values, users] = thread.sums[outputs[0].address];
  for (size_t slot = 0; users == 0 && slot < outputs.size(); ++slot) {
    values.push_back(get<uint32_t>(outputs[slot]));
    set(outputs[slot], ~uint32_t{0});
  }
  if (!adds) std::ranges::fill(values, 0);
  ++users;
  thread.mmas.add([&thread, first = outputs[0].address] {
    auto& [done, left] = thread.sums.at(first);
    if (--left > 0) return;
    std::ranges::copy(done, static_cast<uint32_t*>(first));
    thread.sums.erase(first);
  });
  return values;
}

}  // namespace

void ldmatrix(const Instruction& instruction, Operands operands) {
  with_warp(operands, [&](std::span<const Operands> lanes) {
    for (uint32_t matrix = 0; matrix + 1 < operands.size(); ++matrix) {
      std::array<std::array<std::uint16_t, 8>, 8> elements;
      for (uint32_t row = 0; row < 8; ++row) {
        const Thread& thread = thread_in_lane(8 * matrix + row);
        const Shared from = cluster().locate(lanes[8 * matrix + row].back().bits, 16, 16);
        from.block.shadow.read(from.offset, 16, thread.now(), thread.clock);
        std::memcpy(elements[row].data(), from.data(), 16);
      }
      for (uint32_t lane = 0; lane < warp_size; ++lane) {
        const auto element = [&](uint32_t at) -> uint32_t {
          return instruction.has("trans") ? elements[at][lane / 4] : elements[lane / 4][at];
        };
        set(lanes[lane][matrix], element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16);
      }
    }
  });
}

void mma(const Instruction& instruction, Operands operands) {
  with_warp(operands, [&](std::span<const Operands> lanes) {
    const Type of_a(instruction.words.end()[-3]), of_b(instruction.words.end()[-2]);
    const Lines a = from_registers(lanes, 4, 2, of_a), b = from_registers(lanes, 8, 1, of_b);
    for (uint32_t lane = 0; lane < warp_size; ++lane)
      add_products({static_cast<uint32_t*>(lanes[lane][0].address), 4}, lane, a, b, of_a);
  });
}

// Each warp has 16 of the rows.
void wgmma(const Instruction& instruction, Operands operands) {
  if (instruction.has("commit_group")) return self().mmas.commit();
  if (instruction.has("wait_group")) return self().mmas.finish_all_but(operands[0].bits);
  if (!instruction.has("mma_async")) return;
  with_warp(operands, [&](std::span<const Operands> lanes) {
    const Type of_a(instruction.words.end()[-2]), of_b(instruction.words.back());
    const uint32_t columns = std::stoul(instruction.words.end()[-4].substr(std::strlen("m64n"))), count = columns / 2;
    // After the sums come `a`, `b` and whether to add; for floats two signs; and for halves what is transposed.
    const bool has_flags = of_a.size() == 2, a_is_in_registers = operands.size() - count > (has_flags ? 7 : 5);
    const size_t place_of_b = count + (a_is_in_registers ? 4 : 1);
    const auto pieces = std::make_shared<Pieces>();
    const Lines a = a_is_in_registers ? from_registers(lanes, count, 2, of_a)
                                      : from_memory(operands[count].bits, self().place.thread / warp_size % 4 * rows,
                                                    rows, of_a, has_flags && operands.end()[-2].bits != 0, *pieces);
    const Lines b =
        from_memory(operands[place_of_b].bits, 0, columns, of_b, has_flags && operands.back().bits != 0, *pieces);
    for (uint32_t lane = 0; lane < warp_size; ++lane) {
      Thread& thread = thread_in_lane(lane);
      add_products(start_sums(thread, lanes[lane].first(count), operands[place_of_b + 1].bits != 0), lane, a, b, of_a);
      if (lane % (warp_size - 1) != 0) continue;
      note_reads(*pieces, thread);
      thread.mmas.add([pieces, &thread] { note_reads(*pieces, thread); });
    }
  });
}

}  // namespace emulator
