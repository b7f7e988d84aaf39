# How tests and examples are built and run.

# An executable from the files that match a pattern, if any do. Its time is spent in the library and in generated
# code, so it is not worth optimising.
function(tegula_program name pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  if(sources)
    add_executable(${name} ${sources})
    target_compile_options(${name} PRIVATE -O0)
    target_link_libraries(${name} PRIVATE ${ARGN})
  endif()
endfunction()

# Every test run starts with an empty kernel cache of its own, and keeps tuning records in no file.
set(test_cache ${PROJECT_BINARY_DIR}/test-cache)
add_test(NAME empty_cache COMMAND ${CMAKE_COMMAND} -E rm -rf ${test_cache})
set_tests_properties(empty_cache PROPERTIES FIXTURES_SETUP cache)

# Runs a program in the current source folder. Further arguments are settings for its environment, and then
# perhaps ARGUMENTS and its own.
function(tegula_test name program)
  cmake_parse_arguments(PARSE_ARGV 2 test "" "" ARGUMENTS)
  if(TARGET ${program})
    add_test(NAME ${name} COMMAND ${program} ${test_ARGUMENTS} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    # Tests run side by side, where threads that spin would take each other's cores.
    set(environment TEGULA_VERIFY=1 TEGULA_CACHE_DIR=${test_cache} TEGULA_TUNING_FILE= OMP_WAIT_POLICY=passive
      POCL_CACHE_DIR=${test_cache}/pocl ${test_UNPARSED_ARGUMENTS})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" FIXTURES_REQUIRED cache)
  endif()
endfunction()
