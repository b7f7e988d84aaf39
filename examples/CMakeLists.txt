set(arguments_of_13_mlu270 16) # a 16th of its size
set(arguments_of_15_tuning tune)

file(GLOB lessons CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS lessons)
  cmake_path(GET source STEM name)
  tegula_program(${name} ${source} tegula)
  tegula_test(example_${name} ${name} ARGUMENTS ${arguments_of_${name}})
endforeach()

foreach(name 01_vector_add 02_softmax 03_linear 04_attention 05_sum_of_sines 06_work_items 16_model 17_graph 18_custom_op)
  tegula_test(opencl_${name} ${name} TEGULA_DEVICE=opencl)
endforeach()
foreach(name 08_multiply 11_recursion)
  tegula_test(opencl_${name} ${name} ARGUMENTS opencl)
endforeach()

# It needs a model, which tests/python/test_generation.py gives it.
tegula_program(chat chat/chat.cpp tegula)
