// Stands in for NVRTC. It compiles a kernel for the host, with each asm statement as a call of the emulator, and with
// ThreadSanitizer's hooks on each access, which the emulator also answers. A "cubin" is a size and a shared library.

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <regex>
#include <string>
#include <vector>

namespace {

struct Program {
  std::string source, log = {}, binary = {};
};

// Calls `visit` with the place of each character that is in no string and no inner parentheses, up to the one that
// closes those at `open`. Gives the place of that.
size_t scan_to_close(const std::string& text, size_t open, const auto& visit) {
  int depth = 0;
  for (size_t at = open + 1;; ++at) {
    if (text[at] == '"') at = text.find('"', at + 1);
    else if (text[at] == ')' && depth == 0) return at;
    else if (text[at] == ')') --depth;
    else if (depth == 0) visit(at);
    if (text[at] == '(') ++depth;
  }
}

// From `asm("text" : "=r"(a) : "r"(b))` to `PTX("text", as_output(a), as_input(b),)`.
std::string without_asm(const std::string& source) {
  std::string result;
  size_t done = 0;
  for (size_t start = 0; (start = source.find("asm", start)) != std::string::npos; ++start) {
    const std::string_view rest = std::string_view(source).substr(start);
    if (!rest.starts_with("asm(") && !rest.starts_with("asm volatile(")) continue;
    const size_t open = source.find('(', start);
    size_t text_end = 0, colons = 0;
    std::string operands;
    const size_t close = scan_to_close(source, open, [&](size_t at) {
      if (source[at] == ':' && colons++ == 0) text_end = at;
      if (source[at] == '(')
        operands += (colons == 1 ? "as_output" : "as_input") +
                    source.substr(at, scan_to_close(source, at, [](size_t) {}) + 1 - at) + ", ";
    });
    result += fmt::format("{}PTX({}, {})", source.substr(done, start - done),
                          source.substr(open + 1, (colons > 0 ? text_end : close) - open - 1), operands);
    done = (start = close) + 1;
  }
  return result + source.substr(done);
}

std::string for_the_host(const std::string& source) {
  std::string text = std::regex_replace(without_asm(source), std::regex(R"(extern __shared__ .* (\w+)\[\])"),
                                        "u8* const $1 = place().shared");
  const std::regex kernel(R"(\nKERNEL\([^)]*\) (?:__cluster_dims__\((\d), 1, 1\) )?void (\w+))");
  for (std::sregex_iterator found(source.begin(), source.end(), kernel); found != std::sregex_iterator(); ++found)
    text += fmt::format("extern \"C\" const emulator::Entry {0}_entry = entry_of<{0}>({0}, {1});\n", found->str(2),
                        (*found)[1].matched ? found->str(1) : "1");
  return "#include \"builtins.inc\"\n" + text;
}

std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

int give(const std::string& bytes, size_t* size) { return *size = bytes.size(), 0; }
int give(const std::string& bytes, char* to) { return bytes.copy(to, bytes.size()), 0; }

constexpr int architectures[] = {75, 80, 90};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are NVIDIA's names
#pragma GCC visibility push(default)
extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = std::ssize(architectures), 0; }
int nvrtcGetSupportedArchs(int* list) { return std::ranges::copy(architectures, list), 0; }

int nvrtcCreateProgram(Program** program, const char* source) { return *program = new Program{source}, 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }

int nvrtcCompileProgram(Program* program) {
  std::string folder = std::filesystem::temp_directory_path() / "tegula-emulator-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  std::ofstream(folder + "/kernel.cpp") << for_the_host(program->source);
  // It is linked without the sanitizer, so that the hooks stay undefined.
  const std::string command = fmt::format(
      "cd '{0}' && ('{1}' -std=c++20 -O1 -w -fPIC -fwrapv -ffp-contract=off -fno-strict-aliasing -fno-exceptions "
      "-fsanitize=thread --param=tsan-instrument-func-entry-exit=0 -I'{2}' -c kernel.cpp && '{1}' -shared kernel.o "
      "'{3}' -o kernel.so) 2>log",
      folder, EMULATOR_COMPILER, EMULATOR_SOURCES, EMULATOR_DRIVER);
  const int status =
      std::system(command.c_str());  // NOLINT(bugprone-command-processor,cert-env33-c): no part of it is a user's
  const std::string library = contents_of(folder + "/kernel.so");
  program->log = contents_of(folder + "/log") + '\0';
  program->binary = fmt::format("{}\n{}", library.size(), library);
  std::filesystem::remove_all(folder);
  return status;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) { return give(program->log, size); }
int nvrtcGetProgramLog(Program* program, char* to) { return give(program->log, to); }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return give(program->binary, size); }
int nvrtcGetCUBIN(Program* program, char* to) { return give(program->binary, to); }
int nvrtcGetPTXSize() { return 1; }
int nvrtcGetPTX() { return 1; }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
