find_package(GTest REQUIRED)
find_package(Threads REQUIRED)
include_directories(.)
link_libraries(fmt::fmt Threads::Threads)

tegula_program(unit_tests unit/*.cpp tegula_objects GTest::gtest_main GTest::gmock)
tegula_program(kernel_tests kernels/*.cpp tegula GTest::gtest_main GTest::gmock)
foreach(program unit_tests kernel_tests)
  target_precompile_headers(${program} PRIVATE ${common_headers} <gmock/gmock.h>)
  foreach(shard 0 1)
    tegula_test(${program}_${shard} ${program} GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=${shard})
  endforeach()
endforeach()

# Apart, so that the `threads` preset has little to build.
tegula_program(thread_tests threads/*.cpp tegula GTest::gtest_main GTest::gmock)
tegula_test(thread_tests thread_tests)

tegula_program(tegula-fuzz fuzz/*.cpp tegula_objects)
target_precompile_headers(tegula-fuzz PRIVATE ${common_headers})
tegula_test(fuzz tegula-fuzz)
foreach(gpu opencl cuda nvrtc)
  tegula_test(fuzz_${gpu} tegula-fuzz ARGUMENTS --gpu ${gpu} --count 15)
  tegula_test(fuzz_${gpu}_products tegula-fuzz ARGUMENTS --gpu ${gpu} --products-only --count 20)
  set_tests_properties(fuzz_${gpu} fuzz_${gpu}_products PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# With its folder on the library path, these two stand in for NVIDIA's libraries, and run kernels on the host.
file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cpp)
list(FILTER emulator_sources EXCLUDE REGEX nvrtc.cpp)
foreach(name dtype error fibers)
  list(APPEND emulator_sources ${PROJECT_SOURCE_DIR}/src/base/${name}.cpp)
endforeach()
add_library(emulated_cuda SHARED ${emulator_sources})
target_include_directories(emulated_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(emulated_cuda PRIVATE ${CMAKE_DL_LIBS})
target_link_options(emulated_cuda PRIVATE -Wl,-Bsymbolic)
add_library(emulated_nvrtc SHARED ${CMAKE_CURRENT_SOURCE_DIR}/emulator/nvrtc.cpp)
add_dependencies(emulated_nvrtc emulated_cuda)
target_compile_definitions(emulated_nvrtc PRIVATE EMULATOR_COMPILER="${CMAKE_CXX_COMPILER}"
  EMULATOR_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}/emulator" EMULATOR_DRIVER="$<TARGET_FILE:emulated_cuda>")
set(emulator ${PROJECT_BINARY_DIR}/emulator)
set_target_properties(emulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${emulator})
set_target_properties(emulated_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13 LIBRARY_OUTPUT_DIRECTORY ${emulator})
foreach(card 80 90)
  set(settings LD_LIBRARY_PATH=${emulator} "TEGULA_EMULATED_CARD=${card} 4" TEGULA_CACHE_DIR=)
  tegula_test(emulated_${card}_fuzz tegula-fuzz ${settings} ARGUMENTS --gpu cuda --seed ${card} --count 10)
  tegula_test(emulated_${card}_products tegula-fuzz ${settings} ARGUMENTS --gpu cuda --seed ${card} --products-only --count 20)
  tegula_test(emulated_${card}_kernels kernel_tests ${settings} ARGUMENTS --gtest_filter=*Gpu*/cuda:*BlockScaled*/cuda)
endforeach()

# The `libfuzzer` preset links the archive. It builds the fuzzers too, which are here for the lint.
add_library(tegula_archive STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:tegula_objects>)
set_target_properties(tegula_archive PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
file(GLOB readers CONFIGURE_DEPENDS libfuzzer/*.cpp)
add_library(reader_fuzzers OBJECT EXCLUDE_FROM_ALL ${readers})
target_link_libraries(reader_fuzzers PRIVATE tegula_objects)
target_include_directories(reader_fuzzers SYSTEM PRIVATE ${generated})

# The Python tests run these.
tegula_program(run_ir run_ir/*.cpp tegula_objects)
file(GLOB drivers CONFIGURE_DEPENDS drivers/*.cpp)
foreach(source IN LISTS drivers)
  cmake_path(GET source STEM name)
  tegula_program(${name} ${source} tegula)
endforeach()

file(GLOB plugins CONFIGURE_DEPENDS plugins/*.cpp)
foreach(source IN LISTS plugins)
  cmake_path(GET source STEM name)
  add_library(${name}_plugin MODULE ${source})
  target_compile_options(${name}_plugin PRIVATE -O0)
  target_link_libraries(${name}_plugin PRIVATE tegula)
endforeach()

file(GLOB refused CONFIGURE_DEPENDS compile_fail/*.cpp)
foreach(source IN LISTS refused)
  cmake_path(GET source STEM name)
  add_test(NAME compile_fail_${name} COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DSOURCE=${source}
    -DINCLUDE=${PROJECT_SOURCE_DIR}/include -P ${CMAKE_CURRENT_SOURCE_DIR}/compile_fail/check.cmake)
endforeach()

set_source_files_properties(unit/chip_file.cpp unit/timeline.cpp kernels/residence.cpp kernels/timing.cpp
  PROPERTIES COMPILE_DEFINITIONS VERSION_1_DEVICE="${CMAKE_CURRENT_SOURCE_DIR}/files/version_1.toml")
