# The whole of the `libfuzzer` preset's build: a program for each file of tests/libfuzzer, and only the code that reads.

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS src/*.cpp)

# Further arguments are patterns for the files below src.
function(add_sources target)
  list(JOIN ARGN | patterns)
  list(FILTER all_sources INCLUDE REGEX "/src/(${patterns})\\.cpp$")
  target_sources(${target} PRIVATE ${all_sources})
endfunction()

add_library(readers STATIC)
add_sources(readers base/.* ir/.* "cli/(image|image_outline|io|npy|tensor)"
  "runtime/(buffer|copy|device_memory|failures|host_memory|job|lane|migration|recording|residence|schedule)")
target_include_directories(readers PUBLIC include src)
target_link_libraries(readers PUBLIC fmt::fmt ${STB} ZLIB::ZLIB)

file(GLOB programs CONFIGURE_DEPENDS tests/libfuzzer/*.cpp)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE readers -fsanitize=fuzzer)
endforeach()

add_sources(fuzz_onnx onnx/.* "graph/(build.*|dim|fold)" "lang/(operands|regions|tile|tracer)")
target_sources(fuzz_onnx PRIVATE ${generated}/onnx.pb.cc)
target_include_directories(fuzz_onnx SYSTEM PRIVATE ${generated})
target_link_libraries(fuzz_onnx PRIVATE ${PROTOBUF_LITE})
