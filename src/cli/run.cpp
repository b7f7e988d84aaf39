// tegula run

#include <cstdlib>

#include "commands.hpp"
#include "inputs.hpp"
#include "io.hpp"
#include "npy.hpp"
#include "running.hpp"
#include "tegula/error.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

// Devices may add in different orders and contract multiply-adds, so floats agree only closely.
double tolerance(DType type) {
  switch (type) {
    case f16: return 1e-2;
    case bf16: return 5e-2;
    case f32:
    case f64: return 1e-4;
    default: return 0;
  }
}

// Returns the greatest difference.
double verify(const std::string& path, const Tensors& inputs, const Tensors& outputs) {
  note("Running the interpreter, which is slow");
  unsetenv("TEGULA_VISIBLE_DEVICES");  // it limits where the user's work runs, not what checks it
  const Tensors expected = Model(path, {.device = "interp"}).run(inputs);
  std::string faults;
  double greatest = 0;
  for (const auto& [name, output] : outputs) {
    const double error = difference(output, expected.at(name));
    const double allowed = tolerance(output.dtype());
    if (error > allowed) faults += fmt::format("\n  {}: by {:.3g}, where {} is allowed", name, error, allowed);
    greatest = std::max(greatest, error);
  }
  if (!faults.empty()) throw Error(ErrorKind::fault, "outputs differ from the interpreter's:" + faults);
  return greatest;
}

}  // namespace

void run(const Arguments& arguments) {
  const Model model(arguments.file, arguments.options);
  const Tensors inputs = read_inputs(model, arguments.inputs);
  const auto [outputs, modelled_ms] = run_once(model, inputs);
  const double error = arguments.verify ? verify(arguments.file, inputs, outputs) : 0;

  OutputFiles files(arguments.output_folder);
  std::vector<std::string> report;
  for (const TensorInfo& info : model.outputs()) {
    const Buffer& output = outputs.at(info.name);
    const std::string file = fmt::format("output_{}.npy", report.size());
    files.add(file, npy_contents(output));
    report.push_back(fmt::format("{}: {} in {}\n  {}", info.name, type_text(output), file, summary(output)));
  }
  files.commit();
  for (const std::string& lines : report) say("{}", lines);
  if (modelled_ms) say("Modelled time: {:.6g} ms on {}", *modelled_ms, model.device().name());
  if (arguments.verify) say("Verified: within {:.3g} of the interpreter", error);
}

}  // namespace tegula::cli
