// tegula explain and tegula devices

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "commands.hpp"
#include "inputs.hpp"
#include "json.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

Json to_json(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    Json shape = Json::array();
    for (const Extent& extent : tensor.shape)
      shape.push_back(extent.value < 0 ? Json(extent.name) : Json(extent.value));
    list.push_back({{"name", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", shape}});
  }
  return list;
}

Json to_json(const KernelInfo& kernel) {
  Json trials = Json::array();
  for (const auto& [schedule, predicted_ms, measured_ms] : kernel.trials)
    trials.push_back({{"schedule", schedule}, {"predicted_ms", predicted_ms}, {"measured_ms", measured_ms}});
  return {{"name", kernel.name},         {"nodes", kernel.nodes},
          {"schedule", kernel.schedule}, {"predicted_ms", kernel.predicted_ms},
          {"declined", kernel.declined}, {"trials", trials}};
}

void print_tensors(std::string_view title, const std::vector<TensorInfo>& tensors) {
  say("{}", title);
  for (const TensorInfo& tensor : tensors) say("  {}: {}", tensor.name, type_text(tensor));
}

}  // namespace

void explain(const Arguments& arguments) {
  const Model model(arguments.file, arguments.options);
  const std::vector<KernelInfo> kernels = model.explain(parse_shapes(model, arguments.shapes));
  if (arguments.json) {
    Json list = Json::array();
    for (const KernelInfo& kernel : kernels) list.push_back(to_json(kernel));
    print_json({{"inputs", to_json(model.inputs())}, {"outputs", to_json(model.outputs())}, {"kernels", list}});
    return;
  }
  print_tensors("Inputs", model.inputs());
  print_tensors("Outputs", model.outputs());
  say("Kernels ({})", kernels.size());
  double total_ms = 0;
  for (const KernelInfo& kernel : kernels) {
    say("  {}: {}\n    computes {}", kernel.name, kernel.schedule, fmt::join(kernel.nodes, ", "));
    if (kernel.predicted_ms > 0) say("    predicted {:.3g} ms", kernel.predicted_ms);
    for (const auto& [schedule, predicted_ms, measured_ms] : kernel.trials)
      say("    tried {}: predicted {:.3g} ms, measured {:.3g} ms", schedule, predicted_ms, measured_ms);
    for (const std::string& reason : kernel.declined) say("    declined: {}", reason);
    total_ms += kernel.predicted_ms;
  }
  if (total_ms > 0) say("Predicted time: {:.3g} ms on {}", total_ms, model.device().name());
}

void list_devices(const Arguments& arguments) {
  const std::string& chosen = arguments.options.device;
  const std::vector<DeviceInfo> listed =
      chosen.empty() ? devices() : std::vector{detail::describe_device(Device(chosen).name())};
  Json list = Json::array();
  for (const DeviceInfo& device : listed) {
    list.push_back({{"name", device.name}, {"available", device.available}, {"description", device.description}});
    if (!arguments.json) say("{:13} {}{}", device.name, device.available ? "" : "unavailable: ", device.description);
  }
  if (arguments.json) print_json(list);
}

}  // namespace tegula::cli
