# Runs as a wheel is installed. It copies in the shared libraries that not every Linux has, under names of our own, so
# that they never stand in for another package's copy. OpenMP's keeps its name: whichever copy is loaded first then
# serves both PyTorch and Tegula, and they have one pool of threads.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${built_library} EXECUTABLES ${built_command} RESOLVED_DEPENDENCIES_VAR needed
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z|tegula)\\.so")

set(libraries ${CMAKE_INSTALL_PREFIX}/lib)
foreach(source IN LISTS needed)
  cmake_path(GET source FILENAME name)
  set(carried ${name})
  if(NOT name MATCHES "^libgomp")
    string(REGEX REPLACE "^lib(.*)" "libtegula-\\1" carried ${name})
    list(APPEND renames --replace-needed ${name} ${carried})
  endif()
  file(COPY_FILE ${source} ${libraries}/${carried})
  execute_process(COMMAND ${PATCHELF} --set-soname ${carried} ${libraries}/${carried} COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND users ${libraries}/${carried})
endforeach()
foreach(user IN LISTS users ITEMS ${libraries}/libtegula.so ${CMAKE_INSTALL_PREFIX}/bin/tegula)
  execute_process(COMMAND ${PATCHELF} ${renames} ${user} COMMAND_ERROR_IS_FATAL ANY)
endforeach()
