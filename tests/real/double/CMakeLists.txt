# The whole program, with the CUDA backend's own code over a double of NVIDIA's libraries.
set(SHARDCHECK_DOUBLE_ARCHITECTURE 90 CACHE STRING "The GPU whose PTX the test double runs")

# Of the module's own flags, this one decides what the kernels compute.
get_target_property(module_flags shardcheck_cuda COMPILE_OPTIONS)
string(REGEX MATCH "--fmad=[a-z]+" fmad "${module_flags}")
set(launch ${PROJECT_SOURCE_DIR}/real/cuda/launch.cu)
add_custom_command(OUTPUT launch.ptx
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ptx -std=c++20 -O3 -DNDEBUG ${fmad}
    -arch=compute_${SHARDCHECK_DOUBLE_ARCHITECTURE} -I${PROJECT_SOURCE_DIR}
    "-I$<JOIN:$<TARGET_PROPERTY:shardcheck_cuda_backend,INCLUDE_DIRECTORIES>,;-I>"
    -MD -MF launch.d -o ${CMAKE_CURRENT_BINARY_DIR}/launch.ptx ${launch}
  DEPENDS ${launch} DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/launch.d COMMAND_EXPAND_LISTS VERBATIM)
add_custom_command(OUTPUT kernels.cpp
  COMMAND ${PYTHON3} -B ${CMAKE_CURRENT_SOURCE_DIR}/ptx/translate.py launch.ptx kernels.cpp
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/launch.ptx ptx/translate.py ptx/instructions.py VERBATIM)
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "-w;-fno-strict-aliasing")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(shardcheck_double ${sources} ${kernels})
target_link_libraries(shardcheck_double PRIVATE shardcheck_cli shardcheck_cuda_backend)
target_compile_options(shardcheck_double PRIVATE -O1)
set_target_properties(shardcheck_double PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
