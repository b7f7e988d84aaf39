// Runs IR text on a device: run_ir DEVICE KERNEL.tile ARGUMENT...
// Each argument is a file: a line of extents, then the elements in row-major order. Outputs are written back.

#include <cstdio>
#include <fstream>
#include <sstream>

#include "ir/text.hpp"
#include "runtime/launch/mirrored_launch.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/memory/buffer.hpp"

using namespace tegula;

namespace {

std::string contents(const std::string& path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

Buffer read_array(const std::string& path, DType type) {
  const std::string bytes = contents(path);
  const size_t line_end = bytes.find('\n');
  Shape shape;
  std::istringstream extents(bytes.substr(0, line_end));
  for (int64_t extent = 0; extents >> extent;) shape.push_back(extent);
  Buffer buffer(shape, type);
  bytes.copy(reinterpret_cast<char*>(runtime::state_of(buffer).data), bytes.size(), line_end + 1);
  return buffer;
}

void write_array(const std::string& path, const Buffer& buffer) {
  const size_t line_end = contents(path).find('\n');
  std::fstream file(path);
  file.seekp(static_cast<std::streamoff>(line_end + 1));
  file.write(reinterpret_cast<char*>(runtime::state_of(buffer).data), buffer.size() * bytes_of(buffer.dtype()));
}

void run(const Device& device, const std::string& path, const std::vector<std::string>& files) {
  ir::Module module = ir::parse(contents(path), path);
  std::vector<detail::Parameter> formals;
  std::vector<detail::Argument> arguments;
  for (size_t index = 0; index < module.parameters.size(); ++index) {
    const ir::Type& type = module.kernel.body->argument(index)->type;
    ir::Parameter& parameter = module.parameters[index];
    Buffer buffer = read_array(files.at(index), type.dtype);
    if (parameter.layout == ir::Layout::panels) {
      buffer = pack(buffer, device);
      parameter.panel = runtime::state_of(buffer).panel;
      if (parameter.panel == 0) parameter.layout = ir::Layout::dense;
    }
    if (type.is_view()) {
      formals.push_back(type.writable ? detail::Parameter::in_out : detail::Parameter::in);
      arguments.emplace_back(buffer);
    } else {
      formals.push_back(detail::Parameter::scalar);
      arguments.emplace_back(detail::Number{type.dtype, read_word(runtime::state_of(buffer).data, type.dtype)});
    }
  }
  runtime::Program program(path, formals, [&](const ir::Signature&, const Target&) { return std::move(module); });
  const runtime::Backend& backend = *detail::Internals::backend(device);
  runtime::MirroredLaunch(backend, program.bind(backend, arguments)).run(device.threads());
  for (size_t index = 0; index < formals.size(); ++index)
    if (formals[index] == detail::Parameter::in_out) write_array(files[index], std::get<Buffer>(arguments[index]));
}

}  // namespace

int main(int count, char** words) try {
  if (count < 3) fail(ErrorKind::argument, "usage: run_ir DEVICE KERNEL.tile ARGUMENT...");
  run(Device(words[1]), words[2], {words + 3, words + count});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
