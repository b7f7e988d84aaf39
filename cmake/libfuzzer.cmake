# The whole of the `libfuzzer` preset's build: a program for each file of tests/libfuzzer. Only the code that reads is
# compiled here, and so instrumented. The rest comes from the release build.

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS src/*.cpp)

# Further arguments are patterns for the files below src.
function(add_sources target)
  list(JOIN ARGN | patterns)
  list(FILTER all_sources INCLUDE REGEX "/src/(${patterns})\\.cpp$")
  target_sources(${target} PRIVATE ${all_sources})
endfunction()

add_library(readers STATIC)
add_sources(readers base/.* ir/.* "cli/(image|image_outline|io|npy|tensor)" "runtime/memory/(buffer|copy|host_memory)")
target_include_directories(readers PUBLIC include src)
target_link_libraries(readers PUBLIC ${PROJECT_BINARY_DIR}/../libtegula_archive.a fmt::fmt ${llvm_libraries} ${CPUINFO}
  ${PROTOBUF_LITE} ${STB} ZLIB::ZLIB gomp)

file(GLOB programs CONFIGURE_DEPENDS tests/libfuzzer/*.cpp)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE readers -fsanitize=fuzzer)
endforeach()

add_sources(fuzz_onnx "frontends/onnx/(operators/)?[^/]*" "graph/(ir|ops)/.*")
add_dependencies(fuzz_onnx onnx_messages)
target_include_directories(fuzz_onnx SYSTEM PRIVATE ${generated})
