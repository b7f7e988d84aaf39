#include "backends/gpu/codegen/halves.hpp"

namespace tegula::gpu {
namespace {

constexpr std::string_view swap_words = R"(FUNCTION void swap_with(u32 bit, u32& low, u32& high) {
  const bool is_high = THREAD & bit;
  const u32 theirs = __shfl_xor_sync(~0U, is_high ? low : high, bit);
  low = is_high ? theirs : low;
  high = is_high ? high : theirs;
}
FUNCTION void transpose_in_quad(u32& a, u32& b, u32& c, u32& d) {
  swap_with(1, a, b), swap_with(1, c, d);
  swap_with(2, a, c), swap_with(2, b, d);
}
)";

// Each four blocks of 8 columns are transposed among four threads. Two rows take turns in the narrow layout.
Text regroup(Source& out, const Text& from, const Layout& layout, bool widens) {
  out.define("transpose_in_quad", Text(swap_words));
  Text to = declare_pairs(out, layout);
  out.loop(layout.slot_count() / 8, true, [&](const Text& group) {
    out.loop(4, true, [&](const Text& place) {
      const Text in_wide = fmt::format("4 * {} + {}", group, place),
                 in_narrow = fmt::format("{0} / 2 * 8 + {0} % 2 + 2 * {1}", group, place);
      out.line("{}[{}] = {}[{}];", to, widens ? in_wide : in_narrow, from, widens ? in_narrow : in_wide);
    });
    const Text first = fmt::format("{}[{}", to, widens ? "4 * " + group : fmt::format("{0} / 2 * 8 + {0} % 2", group));
    const int step = widens ? 1 : 2;
    out.line("transpose_in_quad({0}], {0} + {1}], {0} + {2}], {0} + {3}]);", first, step, 2 * step, 3 * step);
  });
  return to;
}

}  // namespace

bool suits_pairs(const Dialect& dialect, const Layout& layout) {
  constexpr int64_t most_halves = 256;
  return dialect.is_cuda() && layout.run().size % 2 == 0 && layout.slot_count() <= most_halves;
}

Text declare_pairs(Source& out, const Layout& layout) { return out.variable("u32", "pairs", layout.slot_count() / 2); }

void pack(Source& out, const Registers& tile, const Text& pairs) {
  out.loop(tile.layout.slot_count() / 2, true, [&](const Text& pair) {
    out.line("{0}[{1}] = (u16){2}[2 * {1}] | (u32)(u16){2}[2 * {1} + 1] << 16;", pairs, pair, tile.array);
  });
}

void unpack(Source& out, const Text& pairs, const Registers& tile, DType type) {
  out.loop(tile.layout.slot_count(), true, [&](const Text& slot) {
    out.line("{0}[{1}] = ({3})({2}[{1} / 2] >> {1} % 2 * 16);", tile.array, slot, pairs, type);
  });
}

std::optional<Layout> widened(const Layout& layout) {
  const int64_t axis = layout.run().axis;
  if (layout.slots.size() < 3 || layout.run().size != 2 || layout.threads.empty() ||
      layout.threads[0] != Digit{4, axis, 2} || layout.slots[1].size != 2 || layout.slots[2].axis != axis ||
      layout.slots[2].step != 8 || layout.slots[2].size % 4 != 0)
    return std::nullopt;
  Layout wide = layout;
  wide.threads[0].step = wide.slots[0].size = 8;
  wide.slots[2] = {layout.slots[2].size / 4, axis, 32};
  return wide.tidied();
}

Text widen(Source& out, const Text& pairs, const Layout& layout) { return regroup(out, pairs, layout, true); }
Text narrow(Source& out, const Text& pairs, const Layout& layout) { return regroup(out, pairs, layout, false); }

}  // namespace tegula::gpu
