#include "backends/cpu/machine.hpp"

#include <cpuinfo.h>
#include <fmt/ranges.h>
#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <set>

#include "backends/cpu/quota.hpp"

namespace tegula::cpu {
namespace {

// Virtual machines may hide their caches, and another processor's are unknown.
int64_t cache_bytes(bool is_host, const cpuinfo_cache* (*level)(uint32_t), int64_t usual) {
  const cpuinfo_cache* cache = is_host && cpuinfo_initialize() ? level(0) : nullptr;
  return cache != nullptr && cache->size > 0 ? cache->size : usual;
}

// Two hardware threads of one core share its vector units and its caches, so a second would add only waits.
int usable_cores() {
  cpu_set_t allowed;
  // OpenMP may have bound the calling thread to one place, but knows the processors that the process had.
  const int processors = omp_get_num_procs();
  if (!cpuinfo_initialize() || sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) != processors)
    return processors;
  std::set<const cpuinfo_core*> cores;
  for (const cpuinfo_processor& processor : std::span(cpuinfo_get_processors(), cpuinfo_get_processors_count()))
    if (CPU_ISSET(processor.linux_id, &allowed)) cores.insert(processor.core);
  return cores.empty() ? processors : static_cast<int>(cores.size());
}

constexpr std::string_view dots_names[] = {"none", "avx2", "vnni", "bf16", "amx", "arm"};

Dots dots_named(const std::string& name) {
  const auto* found = std::ranges::find(dots_names, name);
  if (found == std::end(dots_names))
    fail(ErrorKind::argument, "TEGULA_DOT_PRODUCTS must be one of {}, got \"{}\"", fmt::join(dots_names, ", "), name);
  return static_cast<Dots>(found - dots_names);
}

}  // namespace

Machine::Machine(const Options& options)
    : is_host(options.triple.empty() && options.cpu.empty()), debug_level(options.debug_level) {
  const Processor processor = find_processor(options.triple, options.cpu);
  triple = processor.triple;
  cpu = processor.name;
  features = processor.features;
  lanes = (options.vector_bits != 0 ? options.vector_bits : processor.vector_bits) / 32;
  registers = options.vector_registers != 0 ? options.vector_registers : processor.vector_registers;

  dots = processor.dots;
  if (dots == Dots::amx && lanes != 16) dots = Dots::bf16;
  // Only AMD's bf16 instruction is faster than widening.
  if (dots == Dots::bf16 && !cpu.starts_with("znver")) dots = Dots::vnni;
  if (!options.dots.empty()) dots = dots_named(options.dots);
  if (dots == Dots::amx && lanes != 16) fail(ErrorKind::argument, "AMX needs vectors of 512 bits, got {}", lanes * 32);
  emulates_dots =
      lanes * 32 > processor.vector_bits || dots > processor.dots || (processor.dots == Dots::arm && dots != Dots::arm);
  // Or LLVM would use them after all.
  if (dots == Dots::avx2 && !emulates_dots) features += ",-avx512vnni,-avxvnni";
}

// Beside the accumulators stand one row of `b` and one element of `a`. Each row also needs a general register.
int64_t Machine::rows_for(int64_t vectors, int64_t other_registers) const {
  return std::clamp<int64_t>((registers - vectors - 1 - other_registers) / vectors, 1, 8);
}

Target Machine::target() const {
  Target target{.kind = DeviceKind::cpu,
                .lanes = static_cast<int>(lanes),
                .vector_registers = static_cast<int>(registers),
                .mma_rows = static_cast<int>(rows_for(panel_of(f32) / lanes)),
                .mma_columns = static_cast<int>(panel_of(f32))};
  // These split a 512-bit vector in two, or have one unit that wide.
  constexpr std::string_view halving[] = {"znver4", "icelake-client", "tigerlake", "rocketlake"};
  if (lanes == 16 && std::ranges::count(halving, cpu) > 0) target.vector_units = 1;
  const auto bit = [](DType type) { return 1U << static_cast<unsigned>(type); };
  if (dots >= Dots::vnni) target.matrix_types = bit(i8) | bit(u8);
  if (dots == Dots::bf16 || dots == Dots::amx) target.matrix_types |= bit(bf16);
  const auto set = [&](Space space, int64_t bytes) { target.capacities[static_cast<size_t>(space)] = bytes; };
  set(Space::core, cache_bytes(is_host, cpuinfo_get_l1d_cache, 32 << 10));
  set(Space::weight, target.capacity(Space::core));
  set(Space::cluster, cache_bytes(is_host, cpuinfo_get_l2_cache, 512 << 10));
  target.shared_cache = cache_bytes(is_host, cpuinfo_get_l3_cache, 32 << 20);
  set(Space::spill, std::numeric_limits<int64_t>::max());
  set(Space::global, std::numeric_limits<int64_t>::max());
  return target;
}

std::string describe_host() {
  const Machine host({});
  const Target target = host.target();
  return fmt::format("{} ({}), {} threads, {} vector registers of {} bits, dot products: {}, L1 {} KiB, L2 {} KiB",
                     host.cpu, host.triple.substr(0, host.triple.find('-')), default_threads(), host.registers,
                     host.lanes * 32, dots_names[static_cast<size_t>(host.dots)], target.capacity(Space::core) >> 10,
                     target.capacity(Space::cluster) >> 10);
}

int default_threads() {
  static const double quota = processor_quota();
  return openmp_threads().value_or(threads_within(quota, usable_cores()));
}

}  // namespace tegula::cpu
