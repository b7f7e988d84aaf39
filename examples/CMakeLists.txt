set(arguments_of_09_mlu270 16) # a 16th of its size

file(GLOB lessons CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS lessons)
  cmake_path(GET source STEM name)
  tegula_program(${name} ${source} tegula)
  tegula_test(example_${name} ${name} ARGUMENTS ${arguments_of_${name}})
endforeach()
