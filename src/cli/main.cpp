// The `tegula` command: its arguments and its exit status.

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <new>

#include "commands.hpp"
#include "io.hpp"
#include "tegula/error.hpp"

namespace tegula::cli {
namespace {

enum Status : std::uint8_t { success, failure, wrong_usage, unsupported };

void opt(const Arguments& arguments) {
  detail::OptRequest request = arguments.opt;
  request.file = arguments.file;
  const std::filesystem::path kind = std::filesystem::path(arguments.file).extension();
  if (kind == ".onnx") return print_verbatim(detail::opt_model(request));
  const auto run = kind == ".graph" ? detail::opt_graph : detail::opt_tiles;
  print_verbatim(run(InputFile(arguments.file).read(), request));
}

void load_plugins(Arguments& arguments) {
  for (const std::string& path : arguments.plugins)
    for (CustomOp& op : load_plugin(path)) arguments.options.custom_ops.push_back(std::move(op));
}

void declare(CLI::App& app, Arguments& arguments) {
  const auto add_device_options = [&](CLI::App* command) {
    command->add_option("--device", arguments.options.device,
                        "One of `tegula devices`; else TEGULA_DEVICE, else the first");
    command->add_option("--threads", arguments.options.threads, "Else TEGULA_THREADS, else one for each core")
        ->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
  };
  const auto add = [&](const char* name, const char* description, void (*action)(const Arguments&),
                       const char* example) {
    CLI::App* command = app.add_subcommand(name, description)->callback([&arguments, action] {
      load_plugins(arguments);
      action(arguments);
    });
    add_device_options(command);
    return command->footer(fmt::format("Example:\n  tegula {} {}", name, example));
  };
  add_device_options(&app);
  app.set_version_flag("--version", "tegula " TEGULA_VERSION);
  app.require_subcommand(0, 1);
  app.footer("Example:\n  tegula bench model.onnx");

  CLI::App* running = add("run", "Run a model and write its outputs", run,
                          "model.onnx --input image=cat.jpg --normalize imagenet --top 5");
  CLI::App* timing = add("bench", "Time a model", bench, "model.onnx --shape input_ids=1x128 --threads 2");
  CLI::App* explaining =
      add("explain", "Show a model's inputs, outputs and kernels", explain, "model.onnx --shape input_ids=1x128");
  CLI::App* compiling = add("compile", "Write a static library and a C header that need no Tegula", compile,
                            "model.onnx --shape input_ids=1x1..256 --name encoder -o out");
  CLI::App* preparing = add("prepare", "Fill the kernel cache for a range of shapes", prepare,
                            "model.onnx --shape input_ids=1..16x1..256");
  CLI::App* optimising =
      add("opt", "Run passes on tile IR or on a graph", opt, "kernel.tile --pass simplify --emit asm");
  CLI::App* listing = add("devices", "List the devices", list_devices, "--json");
  CLI::App* watching = add("monitor", "Show how busy the devices are", monitor, "--device cuda --live 0.5");
  CLI::App* profiling = add("profile", "Record what a program does", profile, "-o trace.json -- ./my_program 1000");
  CLI::App* reporting = add("report", "Summarise a record", report, "trace.json --html report.html");
  CLI::App* debugging =
      add("debug", "Step through a program's kernels", debug, "--device sim:mlu270 -- ./my_program 1000");

  for (CLI::App* command : {running, timing, explaining, compiling, preparing}) {
    ModelOptions& options = arguments.options;
    command->add_option("model", arguments.file, "An ONNX file")->required();
    command->add_option("--plugin", arguments.plugins, "A shared library of custom operators")
        ->type_name("FILE")
        ->allow_extra_args(false);
    command->add_flag_callback("--no-fuse", [&] { options.fuse = false; }, "Give each op a kernel of its own");
    command->add_flag_callback("--no-winograd", [&] { options.winograd = false; }, "Convolve directly");
    const std::map<std::string, DType> types = {{"f32", f32}, {"f16", f16}, {"bf16", bf16}};
    command
        ->add_option_function<std::string>(
            "--dtype", [&options, types](const std::string& name) { options.dtype = types.at(name); },
            "Keep f32 weights and activations in this type")
        ->check(CLI::IsMember(types));
  }
  for (CLI::App* command : {running, timing}) {
    command->add_option("--input", arguments.inputs, "An input's .npy, .pb, JPEG or PNG file")->type_name("NAME=FILE");
    command->add_option("--normalize", arguments.normalisation, "Standardise images; else they are from 0 to 1")
        ->check(CLI::IsMember({"imagenet"}));
  }
  for (CLI::App* command : {running, timing, explaining}) {
    command->preparse_callback([&](size_t /*words*/) { arguments.options.expects_new_shapes = false; });
    command->add_flag("--tune", arguments.options.tune, "Time each kernel's best few schedules, and keep the fastest");
    command->add_option("--shape", arguments.shapes, "An input's extents")->type_name("NAME=1x128");
  }
  for (CLI::App* command : {timing, explaining, listing, watching})
    command->add_flag("--json", arguments.json, "Print JSON");

  const auto is_a_count = CLI::Range(1, 1 << 20).description("");
  CLI::Option* generating =
      timing->add_option("--generate", arguments.new_tokens, "Time a language model on so many new tokens, else 64")
          ->type_name("TOKENS")
          ->expected(0, 1)
          ->default_str("64")
          ->check(is_a_count)
          ->excludes("--input", "--shape");
  timing->add_option("--prompt", arguments.prompt_tokens, "After a prompt of so many, else 128")
      ->type_name("TOKENS")
      ->check(is_a_count)
      ->needs(generating);

  running->add_option("--output-dir", arguments.output_folder, "Where output_0.npy... go; else the current folder");
  CLI::Option* ranking = running->add_option("--top", arguments.top, "List the first output's best classes")
                             ->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
  running->add_option("--labels", arguments.labels, "Their names: one on each line, or a config.json")
      ->type_name("FILE")
      ->needs(ranking);
  CLI::Option* verifying = running->add_flag("--verify", arguments.verify, "Compare with the unfused graph");
  running->add_option("--verify-on", arguments.reference_device, "Its device; else interp, or cpu for a large model")
      ->needs(verifying);

  for (CLI::App* command : {compiling, preparing})
    command->add_option("--shape", arguments.shapes, "An input's extents, or their ranges")->type_name("NAME=1x1..256");
  compiling->add_option("--name", arguments.library.name, "A C identifier: it writes libNAME.a and NAME.h")->required();
  compiling->add_option("-o,--output-dir", arguments.library.folder, "Where they go; else the current folder");
  compiling->add_option("--target", arguments.library.target, "A triple such as aarch64-linux-gnu; else the host's");
  compiling->add_option("--cpu", arguments.library.cpu, "A processor such as haswell or cortex-a53");
  compiling->get_option("--threads")->description("The most that a run can use; else the host's, or 4 for another");

  const auto is_a_pause = [](const std::string& text) -> std::string {
    const double seconds = std::strtod(text.c_str(), nullptr);
    return seconds >= 0.1 && seconds <= 3600 ? "" : "it must be from 0.1 to 3600 seconds";
  };
  watching->add_option("--live", arguments.live_seconds, "Look again at this interval, else every second")
      ->type_name("SECONDS")
      ->expected(0, 1)
      ->default_str("1")
      ->check(is_a_pause);

  for (CLI::App* command : {profiling, debugging})
    command->positionals_at_end()
        ->add_option("program", arguments.program, "The program and its arguments")
        ->required();
  profiling->add_option("-o,--output", arguments.output_file, "Where the trace goes")->type_name("FILE")->required();
  reporting->add_option("trace", arguments.file, "A file from `tegula profile`")->required();
  reporting->add_flag("--timeline", arguments.timeline, "List the calls in order instead");
  reporting->add_option("--html", arguments.output_file, "Also write a page with pictures")->type_name("FILE");
  debugging->add_option("-x,--command", arguments.file, "Take the commands from a file")->type_name("SCRIPT");
  debugging->get_option("--device")->description("What stands in for real devices: a sim: device, else interp");

  optimising->add_option("file", arguments.file, "A .tile, .graph or .onnx file")->required();
  std::vector<std::string> passes = detail::tile_pass_names();
  std::ranges::copy(detail::graph_pass_names(), std::back_inserter(passes));
  optimising->add_option("--pass", arguments.opt.passes, "Run in the order given")->check(CLI::IsMember(passes));
  optimising->add_option("--emit", arguments.opt.emit, "What to print; else ir")
      ->check(CLI::IsMember({"ir", "llvm", "asm", "cuda", "opencl"}));
  optimising->add_option("--target", arguments.opt.triple, "A triple such as aarch64-linux-gnu; else the host's");
  optimising->add_option("--cpu", arguments.opt.cpu, "A processor such as haswell, neoverse-n1 or sm_80");
}

Status fail(Status status, std::string_view message) {
  note("tegula: {}", message);
  return status;
}

Status execute(int argc, char** argv) {
  CLI::App app("Compiles ONNX models into tile kernels and runs them.", "tegula");
  Arguments arguments;
  try {
    declare(app, arguments);
    app.parse(argc, argv);
    return app.get_subcommands().empty() ? fail(wrong_usage, "a subcommand is needed\n" + app.help()) : success;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : wrong_usage;
  } catch (const QuietFailure&) {
    return failure;
  } catch (const UsageError& error) {
    return fail(wrong_usage, error.what());
  } catch (const Error& error) {
    return fail(error.kind() == ErrorKind::unsupported ? unsupported : failure, error.what());
  } catch (const std::bad_alloc&) {
    return fail(failure, "out of memory");
  } catch (const std::exception& error) {
    return fail(failure, error.what());
  }
}

}  // namespace
}  // namespace tegula::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // past the limit on a file's size, a write then fails and we can clean up
  return tegula::cli::execute(argc, argv);
}
