#include <stdexcept>

#include "ir/text.hpp"
#include "refusing.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  using namespace tegula::ir;
  std::string text;
  read_or_refuse([&] { text = print(parse({reinterpret_cast<const char*>(data), size}, "in.tile"), Style::located); });
  if (!text.empty() && print(parse(text, "out.tile"), Style::located) != text)
    throw std::logic_error("what was read prints otherwise when it is read again:\n" + text);
  return 0;
}
