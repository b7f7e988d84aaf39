#pragma once

// What the `tegula` command needs beyond the public API. Internal, like the IR text: it may change in any release.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/device.hpp"
#include "tegula/model.hpp"

namespace tegula::detail {

struct OptRequest {
  std::string file;  // for messages
  std::vector<std::string> passes;
  std::string emit = "ir";  // ir, llvm, asm, cuda or opencl
  std::string triple;       // empty for the host
  std::string cpu;
};

// Each runs the passes, and prints the result. The text is verified first.
TEGULA_API std::string opt_tiles(std::string_view text, const OptRequest& request);
TEGULA_API std::string opt_graph(std::string_view text, const OptRequest& request);
// The file is an ONNX model.
TEGULA_API std::string opt_model(const OptRequest& request);
TEGULA_API std::vector<std::string> tile_pass_names();
// "all" runs the whole pipeline.
TEGULA_API std::vector<std::string> graph_pass_names();

// As `devices` would list it. The name may be a device file's.
TEGULA_API DeviceInfo describe_device(const std::string& name);

// What a device reports of itself. Shares are from 0 to 1.
struct Readings {
  using Figure = std::optional<double>;

  std::optional<std::string> model = {}, driver = {};
  Figure memory_bytes = {}, used_bytes = {};
  Figure load = {}, memory_load = {};  // the share of the time in which its cores, or its memory, worked
  Figure memory_bytes_per_second = {}, link_bytes_per_second = {};
  Figure watts = {}, celsius = {}, fan_rpm = {}, fan_share = {};
};

// Rates are those since the call before, or since the function was made.
using Sensors = std::function<Readings()>;
TEGULA_API Sensors sensors_of(const std::string& device);

// The bytes that the process can still use before the system would end it.
TEGULA_API double available_memory();

// Reads one serialised ONNX tensor (.pb).
TEGULA_API Buffer read_tensor_file(const std::string& path);

// As compile_library does, so that the command can call it wrong usage.
TEGULA_API void check_library_name(const std::string& name);

// Files that appear whole and together, on commit(), or not at all.
class TEGULA_API OutputFiles {
 public:
  explicit OutputFiles(std::filesystem::path folder);
  OutputFiles(const OutputFiles&) = delete;
  OutputFiles& operator=(const OutputFiles&) = delete;
  ~OutputFiles();

  void add(const std::string& name, std::string_view contents);
  void commit();

 private:
  std::filesystem::path folder_;
  std::filesystem::path staging_;
  std::vector<std::string> names_;
};

// How a program ended.
struct Ending {
  int status = 0;    // as a shell gives it
  std::string text;  // "exited with status 1"
};

// What the debugger needs of the terminal and of the program.
struct Debugging {
  std::function<std::optional<std::string>()> read_line;
  std::function<void(std::string_view output, std::string_view errors)> write;
  std::function<void(const std::string& socket)> start;  // with that in TEGULA_DEBUGGER
  std::function<std::optional<Ending>()> ending;         // nothing while it runs
  std::function<void()> kill;
};

// Until the user quits or the lines run out. Returns whether every command succeeded, and the program too if it ended.
TEGULA_API bool debug(const Debugging& host);

// The version of a trace's format, which docs/how-to/profiler.md describes.
inline constexpr int trace_version = 1;

// Runs a program, with `location` in TEGULA_PROFILE, and gives the trace of what it did.
TEGULA_API std::string profile(const std::string& command,
                               const std::function<Ending(const std::string& location)>& run);

struct FileNode {
  std::string label;
  std::vector<std::string> reads;  // its subgraphs' too
  std::vector<std::string> outputs;
  std::string quantised = {};  // the output that it rounds to a scale's steps, if any
};

// The nodes of an ONNX file, each after those that it reads.
TEGULA_API std::vector<FileNode> list_nodes(const std::string& path);

// Runs an ONNX file as a Model would if these values were its outputs.
TEGULA_API Tensors compute(const std::string& path, const ModelOptions& options, const Tensors& inputs,
                           const std::vector<std::string>& values);

struct Reference {
  Tensors values;
  std::string device;
  DType coarsest = f32;  // of the floats that it computes
};

// The same, but with nothing fused or rewritten. With no device, on the interpreter, or on the cpu if that would be
// slow. The readers of a value in `given` take it from there, though it is still computed.
TEGULA_API Reference compute_reference(const std::string& path, const ModelOptions& options, const Tensors& inputs,
                                       const std::vector<std::string>& values, const Tensors& given);

}  // namespace tegula::detail
