// The same work-item kernels in OpenCL C, on PoCL. Takes WORK.

#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_TARGET_OPENCL_VERSION 300
#include <CL/opencl.hpp>

#include "scalar_work.hpp"

namespace {

constexpr const char* source = R"(
#define PARAMETERS global const float* restrict x, global const float* restrict y, global float* restrict z, int n

kernel void saxpy(PARAMETERS) {
  const size_t i = get_global_id(0);
  z[i] = 2 * x[i] + y[i];
}

kernel void stencil(PARAMETERS) {
  const int i = get_global_id(1), j = get_global_id(0);
  float total = 0;
#pragma unroll
  for (int tap = 0; tap < 25; ++tap) {
    const int row = i + tap / 5 - 2, column = j + tap % 5 - 2;
    total += y[tap] * (row >= 0 && row < n && column >= 0 && column < n ? x[row * n + column] : 0);
  }
  z[i * n + j] = total;
}

kernel void mandelbrot(PARAMETERS) {
  const int i = get_global_id(1), j = get_global_id(0);
  const float re = 3.0f * j / n - 2, im = 3.0f * i / n - 1.5f;
  float a = 0, b = 0;
  int steps = 0;
  for (; steps < MOST_STEPS && a * a + b * b <= 4; ++steps) {
    const float next = a * a - b * b + re;
    b = 2 * a * b + im;
    a = next;
  }
  z[i * n + j] = steps;
}

kernel void tiled_matmul(PARAMETERS) {
  local float left[SIDE][SIDE], right[SIDE][SIDE];
  const int i = get_global_id(1), j = get_global_id(0), row = get_local_id(1), column = get_local_id(0);
  float total = 0;
  for (int first = 0; first < n; first += SIDE) {
    left[row][column] = x[i * n + first + column];
    right[row][column] = y[(first + row) * n + j];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < SIDE; ++k) total += left[row][k] * right[k][column];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  z[i * n + j] = total;
})";

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) throw std::invalid_argument("expected WORK");
  const bench::ScalarWork work(argv[1]);
  const cl::Context context(CL_DEVICE_TYPE_CPU);
  const cl::CommandQueue queue(context);
  const cl::Program program(context, source);
  program.build(
      ("-DSIDE=" + std::to_string(bench::group_side) + " -DMOST_STEPS=" + std::to_string(bench::most_steps)).c_str());
  const auto buffer_of = [&](const bench::Floats& values) {
    return cl::Buffer(queue, values.begin(), values.end(), false);
  };
  const cl::Buffer x = buffer_of(work.x), y = buffer_of(work.y), z = buffer_of(work.y);
  cl::Kernel kernel(program, work.name.c_str());
  kernel.setArg(0, x);
  kernel.setArg(1, y);
  kernel.setArg(2, z);
  kernel.setArg(3, static_cast<cl_int>(work.side));
  const auto side = static_cast<std::size_t>(work.side);
  const cl::NDRange range = work.name == "saxpy" ? cl::NDRange(side * side) : cl::NDRange(side, side);
  const cl::NDRange group =
      work.name == "tiled_matmul" ? cl::NDRange(bench::group_side, bench::group_side) : cl::NullRange;
  const auto result = [&] {
    bench::Floats values(side * side);
    cl::copy(queue, z, values.begin(), values.end());
    return values;
  };
  work.measure([&] { queue.enqueueNDRangeKernel(kernel, cl::NullRange, range, group); }, [&] { queue.finish(); },
               result);
}
