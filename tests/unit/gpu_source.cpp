// Which instructions the generated source uses. None of this needs a GPU.

#include <gmock/gmock.h>

#include "backends/gpu/driver.hpp"
#include "backends/gpu/pipeline.hpp"
#include "base/internals.hpp"
#include "runtime/program.hpp"
#include "support/devices.hpp"
#include "support/failures.hpp"
#include "templates/matmul.hpp"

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

Program program_of(const Kernel& kernel, const std::vector<detail::Argument>& arguments, const Dialect& dialect) {
  const Device interpreter("interp");
  const runtime::Launch launch =
      detail::Internals::program(kernel)->bind(*detail::Internals::backend(interpreter), arguments);
  return generate(launch.executable->module, dialect);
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

TEST(GpuSource, TheMatmulTemplateFetchesBothOperandsInBulk) {
  const Kernel product("product", [](In a, In b, Out c) {
    const auto finish = [&](const templates::At& at, const Tile& sums) { store(c, at, sums); };
    templates::matmul(a, b, {.rows = 128, .columns = {128}, .depth = {64}}, templates::as_tasks,
                      {finish, [](const templates::At& /*at*/, const Shape& /*tile*/) {}});
  });
  const Buffer operand({256, 256}, bf16);
  EXPECT_EQ(program_of(product, {operand, operand, Buffer({256, 256}, f32)}, Dialect::cuda(90)).boxes.size(), 2);
}

TEST(GpuSource, FloatsKeepTheirBitsUnlessTf32IsAskedFor) {
  Dialect dialect = Dialect::cuda(90);
  EXPECT_THAT(source_of(f32, dialect), Not(HasSubstr("mma.")));
  dialect.uses_tf32 = true;
  EXPECT_THAT(source_of(f32, dialect), HasSubstr("f32.tf32.tf32.f32"));
}

TEST(GpuSource, AFailedCompileGivesTheCompilersWords) {
  if (const std::string missing = testing::why_missing("opencl"); !missing.empty()) GTEST_SKIP() << missing;
  Program program;
  program.phases.resize(1);
  program.code = "__kernel void f() { no_such_name; }";
  EXPECT_THAT([&] { return open_opencl(0)->load(program); }, testing::fails_with(ErrorKind::device, "no_such_name"));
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
