set(arguments_of_09_mlu270 16) # a 16th of its size

file(GLOB lessons CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS lessons)
  cmake_path(GET source STEM name)
  tegula_program(${name} ${source} tegula)
  tegula_test(example_${name} ${name} ARGUMENTS ${arguments_of_${name}})
endforeach()

foreach(name 01_linear 02_sum_of_sines 03_softmax 04_model 10_work_items 13_graph 14_custom_op)
  tegula_test(opencl_${name} ${name} TEGULA_DEVICE=opencl)
endforeach()
foreach(name 06_multiply 11_recursion)
  tegula_test(opencl_${name} ${name} ARGUMENTS opencl)
endforeach()
