cmake_minimum_required(VERSION 3.25)
project(tegula VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

find_program(CCACHE ccache)
if(CCACHE)
  # Without this sloppiness, ccache would pass over every file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options(-Wno-dangling-reference) # it suspects any call that takes a temporary and returns a reference
endif()
# The disk cache is keyed by the build id.
add_link_options(-fuse-ld=mold LINKER:--build-id LINKER:--gc-sections LINKER:--as-needed)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
llvm_map_components_to_libnames(llvm_libraries orcjit perfjitevents passes x86codegen x86asmparser aarch64codegen)

set(generated ${PROJECT_BINARY_DIR}/generated)
cmake_path(GET ONNX_PROTO PARENT_PATH onnx_proto_folder)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/onnx.pb.cc ${generated}/onnx.pb.h
  COMMAND ${PROTOC} --cpp_out=lite:${generated} -I ${onnx_proto_folder} onnx.proto DEPENDS ${ONNX_PROTO})
add_custom_target(onnx_messages DEPENDS ${generated}/onnx.pb.h)
include(cmake/devices.cmake)
include(cmake/families.cmake)

option(TEGULA_LIBFUZZER "Build only the file readers' fuzzers, with Clang" OFF)
if(TEGULA_LIBFUZZER)
  include(cmake/libfuzzer.cmake)
  return()
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)

# The library as objects, so that unit tests reach its hidden symbols.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/cli/")
add_library(tegula_objects OBJECT ${sources} ${generated}/onnx.pb.cc)
add_dependencies(tegula_objects onnx_messages)
# Only other projects' headers, so that changing one of ours never compiles everything again.
set(common_headers <algorithm> <chrono> <cmath> <functional> <map> <memory> <mutex> <optional> <set> <span> <string>
  <unordered_map> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)
target_precompile_headers(tegula_objects PRIVATE ${common_headers})
target_include_directories(tegula_objects PUBLIC include src)
target_include_directories(tegula_objects SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${OPENCL_HEADERS} ${TOML_HEADERS}
  ${generated})
target_link_libraries(tegula_objects PUBLIC fmt::fmt ${llvm_libraries} ${CPUINFO} ${PROTOBUF_LITE} ZLIB::ZLIB
  OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS} nlohmann_json::nlohmann_json)

add_library(tegula SHARED)
add_library(Tegula::tegula ALIAS tegula)
target_compile_features(tegula PUBLIC cxx_std_20)
target_include_directories(tegula PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tegula PRIVATE tegula_objects)
target_link_options(tegula PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(tegula PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(tegula_command ${command_sources})
target_compile_definitions(tegula_command PRIVATE TEGULA_VERSION="${PROJECT_VERSION}")
target_link_libraries(tegula_command PRIVATE tegula CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json ${STB} ${EDIT}
  ZLIB::ZLIB)
set_target_properties(tegula_command PROPERTIES OUTPUT_NAME tegula)

include(cmake/install.cmake)
option(TEGULA_PYTHON "Build the Python package, for Python_EXECUTABLE, which needs nanobind" OFF)
if(TEGULA_PYTHON)
  add_subdirectory(python)
endif()
option(BUILD_TESTING "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
if(BUILD_TESTING)
  enable_testing()
  include(cmake/programs.cmake)
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
  include(cmake/tidy.cmake)
endif()
