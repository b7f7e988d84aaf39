// tegula profile

#include <fmt/ranges.h>
#include <unistd.h>

#include "../child.hpp"
#include "../commands.hpp"
#include "../io.hpp"

namespace tegula::cli {

void profile(const Arguments& arguments) {
  const ModelOptions& options = arguments.options;
  OutputFile output(arguments.output_file);  // so that a wrong path shows before a long run
  detail::Ending ending;
  output.write(detail::profile(fmt::format("{}", fmt::join(arguments.program, " ")), [&](const std::string& location) {
    return ending = Child(arguments.program,
                          {{"TEGULA_PROFILE", location},
                           {"TEGULA_DEVICE", options.device},
                           {"TEGULA_THREADS", options.threads != 0 ? std::to_string(options.threads) : ""}})
                        .wait();
  }));
  if (ending.status != 0) note("tegula: the program {}", ending.text);
  if (isatty(STDERR_FILENO) != 0) note("tegula: wrote {0}; see `tegula report {0}`", arguments.output_file);
  if (ending.status != 0) throw QuietFailure();
}

}  // namespace tegula::cli
