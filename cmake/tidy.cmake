# The `tidy` target: clang-tidy on each source file whose text or headers have changed since it last passed.

get_property(folders DIRECTORY PROPERTY SUBDIRECTORIES)
foreach(folder IN LISTS PROJECT_SOURCE_DIR folders)
  get_property(folder_targets DIRECTORY ${folder} PROPERTY BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM folder_targets nanobind-static)
  foreach(target IN LISTS folder_targets)
    get_property(target_sources TARGET ${target} PROPERTY SOURCES)
    list(APPEND tidy_sources ${target_sources})
  endforeach()
endforeach()
list(FILTER tidy_sources INCLUDE REGEX "\\.cpp$")
list(REMOVE_DUPLICATES tidy_sources)

# clang-tidy borrows GCC's omp.h, less one attribute that it cannot parse: LLVM's package of that header conflicts with
# every other version of itself. It also objects to a deprecated call inside libstdc++ 12's stable_sort, and to
# GCC's precompiled headers. From version 22 on it leaves system headers alone, which more than halves its time.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=include
  OUTPUT_VARIABLE compiler_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
set(tidy_flags -fno-caret-diagnostics -Wno-deprecated-declarations -Wno-ignored-gch -Qunused-arguments
  -idirafter${compiler_headers} "-D__malloc__(...)=")
list(TRANSFORM tidy_flags PREPEND --extra-arg=)

foreach(source IN LISTS tidy_sources)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
  string(MAKE_C_IDENTIFIER ${name} stamp)
  set(stamp tidy/${stamp})
  add_custom_command(OUTPUT ${stamp} DEPENDS ${source} .clang-tidy DEPFILE ${stamp}.d COMMENT "clang-tidy ${name}"
    COMMAND clang-tidy-22 --quiet -p . ${tidy_flags} --extra-arg=-Wp,-dependency-file,${stamp}.d,-MT,${stamp} ${source}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp} VERBATIM)
  list(APPEND stamps ${stamp})
endforeach()
add_custom_target(tidy DEPENDS ${stamps})
add_dependencies(tidy onnx_messages)
