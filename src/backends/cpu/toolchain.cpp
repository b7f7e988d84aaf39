#include "backends/cpu/toolchain.hpp"

#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/TargetParser/Host.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <set>

#include <llvm/ExecutionEngine/JITEventListener.h>
#include <llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/SectionMemoryManager.h>
#include <llvm/Support/CommandLine.h>
#include "backends/cpu/machine.hpp"
#include "base/settings.hpp"

namespace tegula::cpu {
namespace {

// The generator emits loops in their final shape, so LLVM need only tidy them.
constexpr const char* optimisations =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm)),globaldce";

void check(llvm::Error error) {
  if (error) fail(ErrorKind::internal, "LLVM: {}", llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> value) {
  check(value.takeError());
  return std::forward<T>(*value);
}

const llvm::Target& find_target(const std::string& triple) {
  [[maybe_unused]] static const bool registered = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    return true;
  }();
  std::string error;
  const llvm::Triple::ArchType architecture = llvm::Triple(triple).getArch();
  if (architecture != llvm::Triple::x86_64 && architecture != llvm::Triple::aarch64)
    fail(ErrorKind::argument, "the target must be x86_64 or aarch64, as in aarch64-linux-gnu, got '{}'", triple);
  return *llvm::TargetRegistry::lookupTarget(triple, error);
}

std::string host_features() {
  std::set<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures())
    features.insert((feature.second ? "+" : "-") + feature.first().str());
  // Turning a feature off also turns off those that need it, so the ones that are on come last.
  return llvm::join(features.rbegin(), features.rend(), ",");
}

// Linux gives a process the tile registers only on request.
bool may_use_tiles() {
#ifdef SYS_arch_prctl
  constexpr int request_permission = 0x1023, tile_data = 18;
  static const bool is_granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  return is_granted;
#else
  return false;
#endif
}

Dots dots_of(const llvm::MCSubtargetInfo& x86, int vector_bits, bool is_host) {
  if (!x86.checkFeatures(vector_bits == 512 ? "+avx512vnni" : "+avxvnni"))
    return x86.checkFeatures("+avx2") ? Dots::avx2 : Dots::none;
  if (!x86.checkFeatures("+avx512bf16")) return Dots::vnni;
  return x86.checkFeatures("+amx-int8,+amx-bf16") && (!is_host || may_use_tiles()) ? Dots::amx : Dots::bf16;
}

// Spills and hoisted constants then count for the line before them. LLVM would give them none.
void keep_lines_going() {
  constexpr const char* name = "use-unknown-locations";
  [[maybe_unused]] static const bool failed = llvm::cl::getRegisteredOptions()[name]->addOccurrence(0, name, "Disable");
}

// LLVM's listeners need its older linker.
std::unique_ptr<llvm::orc::ObjectLayer> announcing_linker(llvm::orc::ExecutionSession& session, bool tells_perf) {
  auto linker = std::make_unique<llvm::orc::RTDyldObjectLinkingLayer>(
      session, [] { return std::make_unique<llvm::SectionMemoryManager>(); });
  linker->setProcessAllSections(true);
  linker->registerJITEventListener(*llvm::JITEventListener::createGDBRegistrationListener());
  if (tells_perf) linker->registerJITEventListener(*llvm::JITEventListener::createPerfJITEventListener());
  return linker;
}

// Never destroyed: a static Kernel's code may be released after every other static.
llvm::orc::LLJIT& jit(int debug_level) {
  find_target(llvm::sys::getProcessTriple());
  if (debug_level > 0) {
    const auto linker = [&](llvm::orc::ExecutionSession& session, const llvm::Triple& /*triple*/) {
      return announcing_linker(session, debug_level > 1);
    };
    static llvm::orc::LLJIT* const announcing =
        checked(llvm::orc::LLJITBuilder().setObjectLinkingLayerCreator(linker).create()).release();
    return *announcing;
  }
  static llvm::orc::LLJIT* const instance = checked(llvm::orc::LLJITBuilder().create()).release();
  return *instance;
}

}  // namespace

Processor find_processor(const std::string& triple, const std::string& name) {
  Processor processor{triple.empty() ? llvm::sys::getProcessTriple() : llvm::Triple::normalize(triple), name, "", 128,
                      32};
  const llvm::Target& target = find_target(processor.triple);
  const bool x86 = llvm::Triple(processor.triple).isX86();
  if (x86) processor.triple.replace(0, processor.triple.find('-'), "x86_64");  // it has other names
  if (triple.empty() && name.empty()) {
    processor.name = llvm::sys::getHostCPUName();
    processor.features = host_features();
  } else if (name.empty()) {
    processor.name = x86 ? "x86-64-v3" : "generic";
  }
  using Subtarget = std::unique_ptr<llvm::MCSubtargetInfo>;
  if (!Subtarget(target.createMCSubtargetInfo(processor.triple, "", ""))->isCPUStringValid(processor.name))
    fail(ErrorKind::argument, "there is no processor '{}' for {}", processor.name, processor.triple);
  const Subtarget chosen(target.createMCSubtargetInfo(processor.triple, processor.name, processor.features));
  if (x86) {
    if (!chosen->checkFeatures("+64bit"))
      fail(ErrorKind::argument, "the processor '{}' has no 64-bit mode", processor.name);
    processor.vector_bits = chosen->checkFeatures("+avx512bw") ? 512 : chosen->checkFeatures("+avx") ? 256 : 128;
    processor.vector_registers = processor.vector_bits == 512 ? 32 : 16;
    processor.dots = dots_of(*chosen, processor.vector_bits, triple.empty() && name.empty());
  } else if (chosen->checkFeatures("+dotprod")) {
    processor.dots = Dots::arm;
  }
  return processor;
}

bool has_feature(const Machine& machine, std::string_view name) {
  const std::unique_ptr<llvm::MCSubtargetInfo> subtarget(
      find_target(machine.triple).createMCSubtargetInfo(machine.triple, machine.cpu, machine.features));
  return subtarget->checkFeatures(fmt::format("+{}", name));
}

std::string translate(LLVMModuleRef reference, const Machine& machine, Output output) {
  const std::unique_ptr<llvm::TargetMachine> generator(
      find_target(machine.triple)
          .createTargetMachine(machine.triple, machine.cpu, machine.features, {}, llvm::Reloc::PIC_));
  if (machine.debug_level > 0) keep_lines_going();
  llvm::Module& module = *llvm::unwrap(reference);
  module.setTargetTriple(machine.triple);
  module.setDataLayout(generator->createDataLayout());
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  if (environment_flag("TEGULA_VERIFY") && llvm::verifyModule(module, &stream))
    fail(ErrorKind::internal, "generated invalid LLVM IR: {}", std::string(bytes));

  const std::unique_ptr<LLVMOpaquePassBuilderOptions, decltype(&LLVMDisposePassBuilderOptions)> options(
      LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  check(llvm::unwrap(
      LLVMRunPasses(reference, optimisations, reinterpret_cast<LLVMTargetMachineRef>(generator.get()), options.get())));
  if (output == Output::llvm) {
    module.print(stream, nullptr);
  } else {
    llvm::legacy::PassManager passes;
    generator->addPassesToEmitFile(
        passes, stream, nullptr,
        output == Output::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile);
    passes.run(module);
  }
  return std::string(bytes);
}

// Each object has a library to itself, since all name their functions alike.
struct LoadedObject::Library {
  llvm::orc::LLJIT& linker;
  llvm::orc::JITDylib& symbols;
  bool stays;  // LLVM's listeners are statics, and may be gone before a static Kernel

  ~Library() {
    if (!stays) llvm::consumeError(linker.getExecutionSession().removeJITDylib(symbols));
  }
};

LoadedObject::LoadedObject(std::string_view object, int debug_level) {
  static std::atomic<int64_t> count = 0;
  llvm::orc::LLJIT& linker = jit(debug_level);
  library_.reset(new Library{linker, checked(linker.createJITDylib(std::to_string(++count))), debug_level > 0});
  check(linker.addObjectFile(library_->symbols, llvm::MemoryBuffer::getMemBufferCopy(object)));
}

LoadedObject::~LoadedObject() = default;

void* LoadedObject::address_of(const std::string& symbol) const {
  return checked(library_->linker.lookup(library_->symbols, symbol)).toPtr<void*>();
}

}  // namespace tegula::cpu
