# The whole of the `libfuzzer` preset's build: a program for each file of tests/libfuzzer, and only the code that reads.

file(GLOB_RECURSE reading CONFIGURE_DEPENDS src/*.cpp)
set(needed base/.* ir/.* onnx/.* "graph/(build.*|dim|fold)" "lang/(operands|regions|tile|tracer)"
  "runtime/(buffer|copy|device_memory|failures|host_memory|job|lane|migration|recording|residence|schedule)"
  "cli/(image|image_outline|io|npy|tensor)")
list(JOIN needed | needed)
list(FILTER reading INCLUDE REGEX "/src/(${needed})\\.cpp$")
add_library(readers STATIC ${reading} ${generated}/onnx.pb.cc)
target_include_directories(readers PUBLIC include src)
target_include_directories(readers SYSTEM PRIVATE ${generated})
target_link_libraries(readers PUBLIC fmt::fmt nlohmann_json::nlohmann_json ${PROTOBUF_LITE} ${STB} ZLIB::ZLIB)

file(GLOB targets CONFIGURE_DEPENDS tests/libfuzzer/*.cpp)
foreach(source IN LISTS targets)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE readers -fsanitize=fuzzer)
endforeach()
