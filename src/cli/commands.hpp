#pragma once

// The subcommands. Each prints its result or throws.

#include <stdexcept>
#include <string>
#include <vector>

#include "tegula/aot.hpp"
#include "tegula/model.hpp"
#include "tegula/tools.hpp"

namespace tegula::cli {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The reason has been printed.
struct QuietFailure : std::exception {};

// The command line. Each subcommand takes a part of it.
struct Arguments {
  std::string file;
  ModelOptions options;
  std::vector<std::string> inputs;  // NAME=FILE
  std::vector<std::string> shapes;  // NAME=1x128
  std::vector<std::string> plugins;
  std::string normalisation;  // of images: imagenet, or empty
  int top = 0;
  std::string labels;
  std::string output_folder = ".";
  bool verify = false;
  std::string reference_device;
  bool json = false;
  int new_tokens = 0;  // to generate
  int prompt_tokens = 128;
  double live_seconds = 0;
  std::vector<std::string> program;  // and its arguments
  std::string output_file;
  bool timeline = false;
  detail::OptRequest opt;
  LibraryOptions library;
};

void run(const Arguments& arguments);
void bench(const Arguments& arguments);
void explain(const Arguments& arguments);
void compile(const Arguments& arguments);
void prepare(const Arguments& arguments);
void list_devices(const Arguments& arguments);
void monitor(const Arguments& arguments);
void profile(const Arguments& arguments);
void report(const Arguments& arguments);
void debug(const Arguments& arguments);

}  // namespace tegula::cli
