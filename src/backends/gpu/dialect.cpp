#include "backends/gpu/dialect.hpp"

#include <limits>

namespace tegula::gpu {
namespace {

// Of an H100, for source that is made without a device.
constexpr int usual_processors = 132;

constexpr std::string_view types = R"(typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef unsigned char u8, boolean;
typedef unsigned short u16, f16, bf16;  // a 16-bit float is held as its bits
typedef unsigned int u32;
typedef unsigned long u64;
typedef float f32;
)";

constexpr std::string_view cuda_words = R"(typedef double f64;
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__)
#define FUNCTION static __device__ __forceinline__
// NVRTC 13.0 turns sums of products of bytes into dp2a with the wrong operands, unless it cannot see that they are bytes.
FUNCTION i32 widened_byte(i32 x) {
#ifdef __CUDA_ARCH__
  asm("" : "+r"(x));
#endif
  return x;
}
#define TABLE static __device__ const
#define GLOBAL
#define SHARED
#define SHARED_BYTES(name, count) extern __shared__ __align__(1024) u8 name[]
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BLOCKS gridDim.x
#define BARRIER() __syncthreads()
#define bits_of_f32 __float_as_uint
#define f32_of_bits __uint_as_float
#define bits_of_f64(x) (u64) __double_as_longlong(x)
#define f64_of_bits __longlong_as_double
#define compare_swap_u32 atomicCAS
#define compare_swap_u64(at, old, next) atomicCAS((unsigned long long*)(at), old, next)
#define add_atomically atomicAdd
FUNCTION f32 f32_of_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
FUNCTION f16 f16_of_f32(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
)";

constexpr std::string_view tensor_core_words =
    R"(FUNCTION u32 f16_pair(f32 low, f32 high) { u32 y; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; }
FUNCTION u32 bf16_pair(f32 low, f32 high) { u32 y; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; }
FUNCTION bf16 bf16_of_f32(f32 x) { return bf16_pair(x, 0); }
FUNCTION u32 tf32_of(u32 bits) { u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(f32_of_bits(bits))); return y; }
FUNCTION f32 max_f32(f32 a, f32 b) { f32 y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
FUNCTION f32 min_f32(f32 a, f32 b) { f32 y; asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
FUNCTION u32 shared_address(const void* at) { return __cvta_generic_to_shared(at); }
// 16 bytes, of which those past the first few are zeros.
FUNCTION void start_copy(void* to, const void* from, i32 bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
}
FUNCTION void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define WAIT_FOR_ALL_BUT(count) asm volatile("cp.async.wait_group " #count ";" ::: "memory")
FUNCTION void wait_for_all_but(i32 count) {
  if (count >= 6) WAIT_FOR_ALL_BUT(6);
  else if (count >= 4) WAIT_FOR_ALL_BUT(4);
  else if (count >= 2) WAIT_FOR_ALL_BUT(2);
  else if (count >= 1) WAIT_FOR_ALL_BUT(1);
  else WAIT_FOR_ALL_BUT(0);
}
)";

constexpr std::string_view hopper_words = R"(typedef struct __align__(64) { u64 opaque[16]; } TensorMap;
// What a thread has written to shared memory is then seen by wgmma and TMA.
FUNCTION void show_to_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
FUNCTION void begin_mmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FUNCTION void commit_mmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
#define AWAIT_MMAS_BUT(count) asm volatile("wgmma.wait_group.sync.aligned " #count ";" ::: "memory")
// Keeps the compiler from moving sums while the tensor cores have them.
FUNCTION void pin_one(f32& sum) { asm volatile("" : "+f"(sum) :: "memory"); }
FUNCTION void pin_one(i32& sum) { asm volatile("" : "+r"(sum) :: "memory"); }
template <class Sum, int count>
FUNCTION void pin(Sum (&sums)[count]) {
#pragma unroll
  for (int slot = 0; slot < count; ++slot) pin_one(sums[slot]);
}
#define GIVE_UP_REGISTERS(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 " #count ";")
#define TAKE_REGISTERS(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 " #count ";")
// True in one of the warp's threads.
FUNCTION bool is_elected() {
#ifdef __CUDA_ARCH__
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
#else
  return THREAD % 32 == 0;
#endif
}
FUNCTION void meet(u32 barrier, u32 threads) { asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory"); }
FUNCTION void signal_to(u32 barrier, u32 threads) { asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory"); }
FUNCTION void meet_in_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  asm volatile("barrier.cluster.wait;" ::: "memory");
}
FUNCTION void expect_arrivals(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
FUNCTION void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
FUNCTION void arrive_in_block(u32 block, u32 barrier) {
  u32 theirs;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(barrier), "r"(block));
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(theirs) : "memory");
}
FUNCTION void expect_bytes(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
FUNCTION void await_round(u32 barrier, u32 round) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(barrier), "r"(round) : "memory");
}
)";

constexpr std::string_view plain_words = R"(FUNCTION bf16 bf16_of_f32(f32 x) {
  const u32 bits = bits_of_f32(x);
  return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
FUNCTION f32 max_f32(f32 a, f32 b) { return a > b || a != a ? a : b; }
FUNCTION f32 min_f32(f32 a, f32 b) { return a < b || a != a ? a : b; }
)";

constexpr std::string_view opencl_words = R"(#pragma OPENCL FP_CONTRACT OFF
#define widened_byte(x) (x)
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1)))
#define FUNCTION static inline
#define TABLE __constant
#define GLOBAL __global
#define SHARED __local
#define SHARED_BYTES(name, count) __local u8 name[count] __attribute__((aligned(16)))
#define THREAD get_local_id(0)
#define BLOCK get_group_id(0)
#define BLOCKS get_num_groups(0)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define bits_of_f32 as_uint
#define f32_of_bits(x) as_float((u32)(x))
#define bits_of_f64 as_ulong
#define f64_of_bits(x) as_double((u64)(x))
#define compare_swap_u32 atomic_cmpxchg
#define compare_swap_u64 atom_cmpxchg
#define add_atomically atomic_add
FUNCTION f32 f32_of_f16(f16 x) { return vload_half(0, (const half*)&x); }
FUNCTION f16 f16_of_f32(f32 x) { f16 y; vstore_half_rte(x, 0, (half*)&y); return y; }
)";

constexpr std::string_view exact_words = R"(#define exp_f32 exp
#define exp_of_product(x, factor) exp((x) * (factor))
#define sqrt_f32 sqrt
#define divide_f32(a, b) ((a) / (b))
#define inverse_f32(x) (1.0f / (x))
)";

constexpr std::string_view rough_words =
    R"(FUNCTION f32 exp_of_product(f32 x, f32 factor) {
  f32 y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * (factor * 1.44269504f)));
  return y;
}
FUNCTION f32 exp_f32(f32 x) { return exp_of_product(x, 1); }
FUNCTION f32 inverse_f32(f32 x) { f32 y; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
FUNCTION f32 sqrt_f32(f32 x) { f32 y; asm("sqrt.approx.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
FUNCTION f32 divide_f32(f32 a, f32 b) { f32 y; asm("div.full.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
)";

constexpr std::string_view common_words = R"(FUNCTION f32 f32_of_bf16(bf16 x) { return f32_of_bits((u32)x << 16); }
// From sm_90 on, ptxas 13.0 and 13.2 join two integer maxima or minima into one instruction, and may lose an operand's
// negation. So the compiler must not see that a choice is a maximum.
FUNCTION i32 select_i32(i32 condition, i32 a, i32 b) {
#if __CUDA_ARCH__ >= 900 || defined(__NV_CL_C_VERSION)
  i32 y;
  asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; selp.b32 %0, %2, %3, p; }" : "=r"(y) : "r"(condition), "r"(a), "r"(b));
  return y;
#else
  return condition ? a : b;
#endif
}
)";

}  // namespace

Dialect Dialect::cuda(int architecture) {
  const int64_t kibibytes = architecture == 90 ? 227 : architecture == 80 ? 163 : architecture > 80 ? 99 : 48;
  return {.architecture = architecture,
          .shared_bytes = kibibytes << 10,
          .most_threads = 1024,
          .processors = usual_processors};
}

Target Dialect::target() const {
  Target target{.kind = DeviceKind::gpu, .lanes = warp_size, .vector_registers = 255, .alignment = vector_bytes};
  target.clusters = processors;
  if (has_tensor_cores()) {
    target.mma_rows = has_warpgroups() ? 64 : 16;
    target.mma_columns = 8;
    for (const DType type : {f16, bf16, i8, u8}) target.matrix_types |= 1U << static_cast<unsigned>(type);
    if (uses_tf32) target.matrix_types |= 1U << static_cast<unsigned>(f32);
  }
  for (const Space space : {Space::core, Space::weight, Space::cluster})
    target.capacities[static_cast<size_t>(space)] = shared_bytes;
  for (const Space space : {Space::spill, Space::global})
    target.capacities[static_cast<size_t>(space)] = std::numeric_limits<int64_t>::max();
  return target;
}

std::string Dialect::key() const {
  return fmt::format("{} {} {} {} {} {} {}", architecture, shared_bytes, most_threads, most_parameters, processors,
                     is_emulated, uses_tf32);
}

std::string Dialect::prelude(bool is_rough) const {
  return fmt::format("{}{}{}{}{}{}", types, is_cuda() ? cuda_words : opencl_words,
                     has_tensor_cores() ? tensor_core_words : plain_words, has_warpgroups() ? hopper_words : "",
                     is_rough && is_cuda() ? rough_words : exact_words, common_words);
}

}  // namespace tegula::gpu
