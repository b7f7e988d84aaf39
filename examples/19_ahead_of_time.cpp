// Compiles a kernel into a static library, for a C program that needs nothing of Tegula's.
//
// `tegula compile`, and the other overload of tg::compile_library, do the same for a whole model.

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <tegula/tegula.hpp>

namespace tg = tegula;

const tg::Kernel blend("blend", [](tg::In a, tg::In b, tg::Scalar share, tg::Out y) {
  for (auto [i] : tg::tiles(y, {256}))
    tg::store(y, {i}, (1 - share) * tg::load(a, {i}, {256}) + share * tg::load(b, {i}, {256}));
});

// The extent n is a range, so it becomes an argument. The null at the end means one thread.
constexpr const char* program = R"(
#include <stdio.h>
#include "blend.h"

static _Alignas(64) char workspace[blend_WORKSPACE_BYTES];

int main(void) {
  const float a[] = {0, 4, 8}, b[] = {4, 8, 0};
  float y[3];
  if (blend_run(a, b, 0.25f, y, 3, workspace, NULL) != blend_OK) return 1;
  printf("blended in C: %g %g %g\n", y[0], y[1], y[2]);
  return y[0] == 1 && y[1] == 5 && y[2] == 6 ? 0 : 1;
}
)";

int main() {
  std::string folder = std::filesystem::temp_directory_path() / "blend-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  std::filesystem::current_path(folder);

  const auto vector = [](const char* name) { return tg::TensorInfo{name, tg::f32, {"n"}}; };
  // For a board, add .target = "aarch64-linux-gnu" and .cpu = "cortex-a53".
  tg::compile_library(blend, {vector("a"), vector("b"), tg::TensorInfo{"share", tg::f32}, vector("y")},
                      {.name = "blend", .shapes = {{"y", {tg::ExtentRange(1, 1000000)}}}});

  std::ofstream("main.c") << program;
  const int status = std::system("cc main.c libblend.a -o main && ./main");
  std::filesystem::remove_all(folder);
  return status == 0 ? 0 : 1;
}
