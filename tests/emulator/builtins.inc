// What NVRTC gives a kernel without being asked, for the host's compiler.

#include "interface.hpp"

#define __global__
#define __device__
#define __restrict__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// The race checker is not to see it.
#define UNWATCHED static inline __attribute__((no_sanitize_thread))

struct Dimension { unsigned x; };
UNWATCHED emulator::Place place() { return *emulated_place(); }
#define threadIdx Dimension{place().thread}
#define blockDim Dimension{place().threads}
#define blockIdx Dimension{place().block}
#define gridDim Dimension{place().blocks}

template <class T> UNWATCHED emulator::Operand as_output(T& value) { return {&value, 0}; }
template <class T> UNWATCHED emulator::Operand as_input(T value) {
  unsigned long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return {nullptr, bits};
}
#define PTX(text, ...) ({ emulator::Operand operands[] = {__VA_ARGS__ {}}; emulate_ptx(text, operands); })

#define __syncthreads() PTX("bar.sync 0;")
#define __syncwarp() PTX("bar.warp.sync;")
#define assert(holds) if (!(holds)) PTX("trap;")
template <class T> UNWATCHED T __shfl_sync(unsigned, T value, int lane) {
  unsigned long theirs;
  PTX("shfl %0, %1, %2;", as_output(theirs), as_input(value), as_input(lane),);
  __builtin_memcpy(&value, &theirs, sizeof value);
  return value;
}
template <class T> UNWATCHED T __shfl_xor_sync(unsigned, T value, int bits) { return __shfl_sync(0, value, place().thread % 32 ^ bits); }
// An address in the cluster's window, as the hardware has it.
UNWATCHED unsigned __cvta_generic_to_shared(const void* at) {
  unsigned address;
  PTX("cvta %0, %1;", as_output(address), as_input(at),);
  return address;
}

template <class T, class U, class V> UNWATCHED T atomicCAS(T* at, U old, V next) {
  const T seen = *at;
  if (seen == T(old)) *at = next;
  return seen;
}
template <class T, class U> UNWATCHED T atomicAdd(T* at, U value) {
  const T seen = *at;
  *at = seen + value;
  return seen;
}

#define memcpy __builtin_memcpy
UNWATCHED float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
UNWATCHED long __double_as_longlong(double x) { return __builtin_bit_cast(long, x); }
UNWATCHED double __longlong_as_double(long x) { return __builtin_bit_cast(double, x); }
UNWATCHED unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
UNWATCHED long min(long a, long b) { return a < b ? a : b; }
UNWATCHED long max(long a, long b) { return a > b ? a : b; }

namespace maths {
#define BOTH(name) \
  UNWATCHED float name(float x) { return __builtin_##name##f(x); } \
  UNWATCHED double name(double x) { return __builtin_##name(x); }
BOTH(fabs) BOTH(floor) BOTH(ceil) BOTH(rint) BOTH(sqrt) BOTH(exp)
UNWATCHED float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
UNWATCHED double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
}
using namespace maths;

template <unsigned long... index> struct Indices {};
template <auto kernel, class... Parameters, unsigned long... index>
constexpr emulator::Entry entry_with(void (*)(Parameters...), int cluster, Indices<index...>) {
  return {[](void** arguments) { kernel(*static_cast<Parameters*>(arguments[index])...); }, cluster,
          sizeof...(Parameters), {sizeof(Parameters)...}};
}
template <auto kernel, class... Parameters>
constexpr emulator::Entry entry_of(void (*same)(Parameters...), int cluster) {
  return entry_with<kernel>(same, cluster, Indices<__integer_pack(sizeof...(Parameters))...>());
}

// Each of the selector's digits picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long bytes = static_cast<unsigned long>(high) << 32 | low;
  unsigned result = 0;
  for (int place = 0; place < 4; ++place) result |= (bytes >> 8 * (selector >> 4 * place & 7) & 255) << 8 * place;
  return result;
}
