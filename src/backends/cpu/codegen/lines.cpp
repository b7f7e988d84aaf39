#include "backends/cpu/codegen/lines.hpp"

#include <llvm-c/Core.h>
#include <llvm-c/DebugInfo.h>

#include "base/source.hpp"

namespace tegula::cpu {
namespace {

void declare_debug_version(LLVMModuleRef module) {
  constexpr std::string_view key = "Debug Info Version";
  if (LLVMGetModuleFlag(module, key.data(), key.size()) != nullptr) return;
  LLVMValueRef version =
      LLVMConstInt(LLVMInt32TypeInContext(LLVMGetModuleContext(module)), LLVMDebugMetadataVersion(), 0);
  LLVMAddModuleFlag(module, LLVMModuleFlagBehaviorWarning, key.data(), key.size(), LLVMValueAsMetadata(version));
}

}  // namespace

LineTable::LineTable(LLVMValueRef function, const std::string& name, Location start)
    : name_(name),
      current_(start),
      context_(LLVMGetModuleContext(LLVMGetGlobalParent(function))),
      builder_(LLVMCreateDIBuilder(LLVMGetGlobalParent(function))) {
  declare_debug_version(LLVMGetGlobalParent(function));
  constexpr std::string_view producer = "Tegula";
  LLVMMetadataRef file = file_of(start);
  LLVMDIBuilderCreateCompileUnit(builder_, LLVMDWARFSourceLanguageC, file, producer.data(), producer.size(), 1, "", 0,
                                 0, "", 0, LLVMDWARFEmissionFull, 0, 0, 0, "", 0, "", 0);
  LLVMMetadataRef type = LLVMDIBuilderCreateSubroutineType(builder_, file, nullptr, 0, LLVMDIFlagZero);
  function_ = LLVMDIBuilderCreateFunction(builder_, file, name.data(), name.size(), "", 0, file, start.line, type, 0, 1,
                                          start.line, LLVMDIFlagZero, 1);
  LLVMSetSubprogram(function, function_);
  scopes_[start.file] = function_;
}

LineTable::~LineTable() {
  LLVMDIBuilderFinalize(builder_);
  LLVMDisposeDIBuilder(builder_);
}

LLVMMetadataRef LineTable::file_of(Location location) const {
  const std::string path = location.file.empty() ? "unknown" : find_source(location);
  return LLVMDIBuilderCreateFile(builder_, path.data(), path.size(), "", 0);
}

void LineTable::move_to(Location location, LLVMBuilderRef builder) {
  if (location.line != 0) current_ = location;
  LLVMMetadataRef& scope = scopes_[current_.file];
  if (scope == nullptr) scope = LLVMDIBuilderCreateLexicalBlockFile(builder_, function_, file_of(current_), 0);
  LLVMSetCurrentDebugLocation2(builder, LLVMDIBuilderCreateDebugLocation(context_, current_.line, 0, scope, nullptr));
}

}  // namespace tegula::cpu
