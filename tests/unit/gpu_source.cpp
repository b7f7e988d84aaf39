// Which instructions the generated source uses. None of this needs a GPU.

#include <gmock/gmock.h>

#include "backends/gpu/drivers/driver.hpp"
#include "backends/gpu/pipeline.hpp"
#include "base/internals.hpp"
#include "kernels/matmul/matmul.hpp"
#include "runtime/launch/program.hpp"
#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::gpu {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

const Kernel linear("linear", [](In x, In w, In bias, Out y) {
  for (auto [i, j] : tiles(y, {64, 64})) {
    Tile acc = zeros({64, 64}, f32);
    for (auto k : range(0, x.extent(1), 32)) acc = mma(load(x, {i, k}, {64, 32}), load(w, {k, j}, {32, 64}), acc);
    store(y, {i, j}, gelu(acc + load(bias, {j}, {64})));
  }
});

Program program_of(const Kernel& kernel, const std::vector<detail::Argument>& arguments, const Dialect& dialect,
                   ir::Remarks* remarks = nullptr) {
  const Device interpreter("interp");
  const runtime::Launch launch =
      detail::Internals::program(kernel)->bind(*detail::Internals::backend(interpreter), arguments);
  return generate(launch.executable->module, dialect, remarks);
}

std::string source_of(DType type, const Dialect& dialect) {
  return program_of(linear,
                    {Buffer({128, 128}, type), Buffer({128, 128}, type), Buffer({128}, f32), Buffer({128, 128}, f32)},
                    dialect)
      .code;
}

TEST(GpuSource, APlainKernelTakesTheBestTierThatThereIs) {
  EXPECT_THAT(source_of(bf16, Dialect::cuda(90)),
              AllOf(HasSubstr("wgmma.mma_async"), HasSubstr("cp.async.bulk.tensor")));
  EXPECT_THAT(source_of(bf16, Dialect::cuda(80)),
              AllOf(HasSubstr("mma.sync"), HasSubstr("commit_copies();"), Not(HasSubstr("wgmma"))));
  EXPECT_THAT(source_of(bf16, Dialect::cuda(75)), AllOf(HasSubstr("fma("), Not(HasSubstr("mma."))));
}

TEST(GpuSource, TheMatmulTemplateLoadsBothOperandsByTma) {
  const Kernel product("product", [](In a, In b, Out c) {
    const auto finish = [&](const kernels::At& at, const Tile& sums) { store(c, at, sums); };
    const kernels::Epilogue epilogue{finish, [](const kernels::At& /*at*/, const Shape& /*tile*/) {}};
    const std::vector<View> operands = {a, b};
    kernels::Matmul::trace({.rows = 128, .columns = {128}, .depth = {64}},
                           {c, operands, {}, {Tile(0), Tile(0)}, kernels::as_tasks, epilogue, [] {}});
  });
  const Buffer operand({256, 256}, bf16);
  EXPECT_EQ(program_of(product, {operand, operand, Buffer({256, 256}, f32)}, Dialect::cuda(90)).boxes.size(), 2);
}

TEST(GpuSource, ARemarkSaysWhyTmaIsNotUsed) {
  const Kernel padded("padded", [](In a, In b, Out c) {
    for (auto [i, j] : tiles(c, {64, 64})) {
      Tile sums = zeros({64, 64}, f32);
      for (auto k : range(0, a.extent(1), 32))
        sums = mma(load(a, {i, k}, {64, 32}, 1), load(b, {k, j}, {32, 64}), sums);
      store(c, {i, j}, sums);
    }
  });
  const Buffer operand({128, 128}, bf16);
  ir::Remarks remarks;
  EXPECT_TRUE(
      program_of(padded, {operand, operand, Buffer({128, 128}, f32)}, Dialect::cuda(90), &remarks).boxes.empty());
  EXPECT_THAT(ir::remarks_text(remarks),
              AllOf(HasSubstr("gpu_source.cpp:"), HasSubstr("no TMA loads: TMA pads only with 0")));
}

TEST(GpuSource, FloatsKeepTheirBitsUnlessTf32IsAskedFor) {
  Dialect dialect = Dialect::cuda(90);
  EXPECT_THAT(source_of(f32, dialect), Not(HasSubstr("tf32.tf32")));
  dialect.uses_tf32 = true;
  EXPECT_THAT(source_of(f32, dialect), HasSubstr("f32.tf32.tf32"));
}

TEST(GpuSource, AFailedCompileGivesTheCompilersWords) {
  if (const std::string missing = testing::why_missing("opencl"); !missing.empty()) GTEST_SKIP() << missing;
  Program program;
  program.phases.resize(1);
  program.code = "__kernel void f() { no_such_name; }";
  EXPECT_THAT([&] { return open_opencl(0)->load(program); }, testing::fails_with(ErrorKind::device, "no_such_name"));
}

TEST(GpuSource, MathsOnF32NeedsNoF64) {
  const Kernel maths("maths", [](In x, Out y) {
    const Tile a = load(x, {0}, {64});
    store(y, {0}, sin(a) + cos(a) + pow(a, a) + log2(a) + log10(a) + erf(a) + gelu(a) + tanh(a) + sigmoid(a));
  });
  const auto source_in = [&](DType type) {
    const std::string code = program_of(maths, {Buffer({64}, type), Buffer({64}, type)}, {.has_f64 = false}).code;
    return code.substr(Dialect().prelude(false).size());
  };
  EXPECT_THAT(source_in(f32), AllOf(HasSubstr("fma("), Not(HasSubstr("f64"))));
  EXPECT_THAT([&] { return source_in(f64); }, testing::fails_with(ErrorKind::device, "this device has no f64"));
}

TEST(GpuSource, KeepsToTheParametersThatOpenClPromises) {
  const Kernel total("total", [](Out y, const Args& terms) {
    Tile sum = zeros({4, 4}, f32);
    for (const View& term : terms) sum += load(term, {0, 0}, {4, 4});
    store(y, {0, 0}, sum);
  });
  const auto parameters_for = [&](size_t terms) {
    const std::string code = program_of(total, {Buffer({4, 4}, f32), std::vector(terms, Buffer({4, 4}, f32))}, {}).code;
    const std::string_view list = std::string_view(code).substr(code.find("tg_total"));
    return std::ranges::count(list.substr(0, list.find(')')), ',') + 1;
  };
  for (const size_t terms : {10, 24, 25, 60, 124}) EXPECT_LE(parameters_for(terms), 128) << terms;
}

TEST(GpuSource, RefusesAGangThatCannotBeResident) {
  const Kernel gang("gang", [](Out y) {
    for (auto [task] : tasks({256}, Gang{.clusters = 4, .cores = 64})) store(y, {task}, full({1}, 1, f32));
  });
  EXPECT_THAT([&] { return program_of(gang, {Buffer({256}, f32)}, {.most_threads = 128}); },
              testing::fails_with(ErrorKind::device, "a gang of 4 x 64 cores"));
}

}  // namespace
}  // namespace tegula::gpu
