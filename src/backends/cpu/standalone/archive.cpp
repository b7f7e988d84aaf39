#include "backends/cpu/standalone/archive.hpp"

#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/TargetParser/Triple.h>

#include "base/error.hpp"

namespace tegula::cpu {

std::string linkable_triple(const std::string& given) {
  const llvm::Triple triple(llvm::Triple::normalize(given.find('-') == std::string::npos ? given + "-linux" : given));
  const llvm::StringRef environment = triple.getEnvironmentName();
  const bool is_linux = triple.isOSLinux() &&
                        (environment.empty() || environment == "gnu" || environment == "musl" || triple.isAndroid());
  const bool is_bare = (triple.getOSName() == "none" || triple.getOSName() == "unknown") && environment == "elf";
  if (!is_linux && !is_bare)
    fail(ErrorKind::argument,
         "the target must be x86_64 or aarch64, then -linux-gnu, -linux-musl, -linux-android or -none-elf, got '{}'",
         given);
  return triple.str();
}

std::string archive_of(const std::string& name, std::string_view object) {
  const llvm::MemoryBufferRef contents(object, name);
  const auto file = llvm::cantFail(llvm::object::ObjectFile::createObjectFile(contents));
  for (const llvm::object::SymbolRef& symbol : file->symbols())
    if ((llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0)
      fail(ErrorKind::internal, "the library would need '{}' from another", llvm::cantFail(symbol.getName()).str());

  const llvm::NewArchiveMember member(contents);
  std::string bytes;
  bytes.reserve(object.size() + 4096);
  llvm::raw_string_ostream stream(bytes);
  llvm::cantFail(llvm::writeArchiveToStream(stream, member, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_GNU, true, false));
  return bytes;
}

}  // namespace tegula::cpu
