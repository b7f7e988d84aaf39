# Passes if SOURCE fails to compile with the text on its first line: // error: TEXT
file(READ ${SOURCE} text)
if(NOT text MATCHES "^// error: ([^\r\n]+)")
  message(FATAL_ERROR "${SOURCE} must begin with `// error: TEXT`")
endif()
set(expected "${CMAKE_MATCH_1}")

set(ENV{LC_ALL} C)
execute_process(COMMAND ${COMPILER} -std=c++20 -fsyntax-only -I${INCLUDE} ${SOURCE}
  RESULT_VARIABLE failed ERROR_VARIABLE errors)
string(FIND "${errors}" "${expected}" position)
if(NOT failed OR position EQUAL -1)
  message(FATAL_ERROR "Expected an error with \"${expected}\". The compiler exited with ${failed}:\n${errors}")
endif()
