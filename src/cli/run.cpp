// tegula run

#include "classes.hpp"
#include "commands.hpp"
#include "inputs.hpp"
#include "io.hpp"
#include "npy.hpp"
#include "running.hpp"
#include "tensor.hpp"
#include "verify.hpp"

namespace tegula::cli {

void run(const Arguments& arguments) {
  const Labels labels = read_labels(arguments.labels);
  const Model model(arguments.file, arguments.options);
  const Tensors inputs = read_inputs(model, arguments);
  const auto [outputs, modelled_ms] = run_once(model, inputs);
  const std::string verified = arguments.verify ? verify(arguments, inputs, outputs) : "";

  detail::OutputFiles files(arguments.output_folder);
  std::vector<std::string> report;
  for (const TensorInfo& info : model.outputs()) {
    const Buffer& output = outputs.at(info.name);
    const std::string file = fmt::format("output_{}.npy", report.size());
    files.add(file, npy_contents(output));
    report.push_back(fmt::format("{}: {} in {}\n  {}", info.name, type_text(output), file, summary(output)));
  }
  if (arguments.top > 0) {
    if (model.outputs().empty()) throw UsageError("--top needs scores, but the model has no output");
    const std::string& first = model.outputs().front().name;
    report.push_back(top_classes(first, outputs.at(first), arguments.top, labels));
  }
  files.commit();
  for (const std::string& lines : report) say("{}", lines);
  if (modelled_ms) say("Modelled time: {:.6g} ms on {}", *modelled_ms, model.device().name());
  if (arguments.verify) say("{}", verified);
}

}  // namespace tegula::cli
