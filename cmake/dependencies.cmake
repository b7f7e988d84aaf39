# Finds what the build needs, and names all that is missing at once.

# The package is Debian's and Ubuntu's.
macro(require_found found package)
  if(NOT ${found})
    list(APPEND missing_packages ${package})
  endif()
endmacro()

function(report_missing)
  if(missing_packages)
    list(JOIN missing_packages " " names)
    message(FATAL_ERROR "Building Tegula needs packages that are not installed. On Debian or Ubuntu:\n"
      "  sudo apt-get install ${names}\n" "Elsewhere, install their equivalents.")
  endif()
endfunction()

find_program(MOLD mold)
require_found(MOLD mold)
find_package(LLVM 19.1 QUIET CONFIG HINTS /usr/lib/llvm-19/cmake)
require_found(LLVM_FOUND llvm-19-dev)
find_path(ZSTD_HEADERS zstd.h) # LLVM links it, but does not depend on its package
require_found(ZSTD_HEADERS libzstd-dev)
find_package(CLI11 QUIET)
require_found(CLI11_FOUND libcli11-dev)
find_package(fmt QUIET)
require_found(fmt_FOUND libfmt-dev)
find_package(nlohmann_json QUIET)
require_found(nlohmann_json_FOUND nlohmann-json3-dev)
find_package(ZLIB QUIET)
require_found(ZLIB_FOUND zlib1g-dev)
find_library(CPUINFO cpuinfo)
require_found(CPUINFO libcpuinfo-dev)
find_library(PROTOBUF_LITE protobuf-lite) # shared: the packaged archive is not position-independent
require_found(PROTOBUF_LITE libprotobuf-dev)
find_program(PROTOC protoc)
require_found(PROTOC protobuf-compiler)
find_file(ONNX_PROTO onnx/onnx.proto)
require_found(ONNX_PROTO libonnx-dev)
find_library(STB libstb.a) # static, so that the command needs nothing more where it runs
require_found(STB libstb-dev)
find_library(EDIT edit)
require_found(EDIT libedit-dev)
find_path(OPENCL_HEADERS CL/cl.h) # the library is opened at run time
require_found(OPENCL_HEADERS ocl-icd-opencl-dev)
find_path(TOML_HEADERS toml++/toml.h) # not its package, which would link a shared library
require_found(TOML_HEADERS libtomlplusplus-dev)
report_missing()
