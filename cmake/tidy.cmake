# The `tidy` target: clang-tidy on each batch of source files whose text or headers have changed since it last passed.
#
# Most of a file's time goes into headers that its neighbours include too. So a target's files in one folder are checked
# as one translation unit, and must not give one name two meanings, even in their unnamed namespaces.

# clang-tidy borrows GCC's omp.h, less one attribute that it cannot parse: LLVM's package of that header conflicts with
# every other version of itself. It also objects to a deprecated call inside libstdc++ 12's stable_sort, and to
# GCC's precompiled headers. GCC finds shadowed names, file by file. From version 22 on it leaves system headers alone, which more than halves its time.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=include
  OUTPUT_VARIABLE compiler_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
set(tidy_flags -fno-caret-diagnostics -Wno-deprecated-declarations -Wno-ignored-gch -Wno-shadow -Qunused-arguments
  -idirafter${compiler_headers} "-D__malloc__(...)=")
list(TRANSFORM tidy_flags PREPEND --extra-arg=)

function(tidy_batch name sources)
  string(MAKE_C_IDENTIFIER ${name} stamp)
  set(stamp tidy/${stamp})
  set(others ${sources})
  list(POP_BACK others last)
  list(TRANSFORM others PREPEND --extra-arg=-include)
  add_custom_command(OUTPUT ${stamp} DEPENDS ${sources} .clang-tidy DEPFILE ${stamp}.d COMMENT "clang-tidy ${name}"
    COMMAND clang-tidy-22 --quiet -p . ${tidy_flags} --extra-arg=-Wp,-dependency-file,${stamp}.d,-MT,${stamp} ${others} ${last}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp} VERBATIM)
  set(stamps ${stamps} ${stamp} PARENT_SCOPE)
endfunction()

get_property(folders DIRECTORY PROPERTY SUBDIRECTORIES)
foreach(folder IN LISTS PROJECT_SOURCE_DIR folders)
  get_property(folder_targets DIRECTORY ${folder} PROPERTY BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM folder_targets nanobind-static)
  foreach(target IN LISTS folder_targets)
    get_property(target_sources TARGET ${target} PROPERTY SOURCES)
    list(FILTER target_sources INCLUDE REGEX "\\.cpp$")
    list(REMOVE_ITEM target_sources ${tidied} "")
    list(APPEND tidied ${target_sources})
    set(batches)
    foreach(source IN LISTS target_sources)
      cmake_path(GET source PARENT_PATH parent)
      file(RELATIVE_PATH parent ${PROJECT_SOURCE_DIR} ${parent})
      if(target MATCHES "^(reader_fuzzers|kernel_tests)$") # their files reuse names, as users' programs would
        set(parent ${source})
      endif()
      list(APPEND batches ${target}/${parent})
      list(APPEND batch_${target}/${parent} ${source})
    endforeach()
    list(REMOVE_DUPLICATES batches)
    foreach(batch IN LISTS batches)
      tidy_batch(${batch} "${batch_${batch}}")
    endforeach()
  endforeach()
endforeach()
add_custom_target(tidy DEPENDS ${stamps})
add_dependencies(tidy onnx_messages)
