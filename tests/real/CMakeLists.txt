# The suites that need nothing but the program always run. The others are there when their tools are.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(test_real ${sources} jobs.cpp)
target_link_libraries(test_real PRIVATE shardcheck_test_support shardcheck_real shardcheck_modules)
target_compile_definitions(test_real PRIVATE SHARDCHECK_BUILD_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(test_real shardcheck)

function(real_suite suite)
  add_test(NAME real_${suite} COMMAND test_real --run_test=${suite} --report_level=short)
  set_tests_properties(real_${suite} PROPERTIES TIMEOUT 900)
endfunction()

real_suite(parts)

find_program(MPIRUN mpirun)
if(TARGET shardcheck_host AND MPIRUN)
  add_library(mpi_faults MODULE mpi_faults.cpp)
  # It finds MPI in the ranks, and must not bring it into mpirun.
  get_target_property(mpi_headers shardcheck_host MPI_HEADERS)
  target_include_directories(mpi_faults SYSTEM PRIVATE ${mpi_headers})
  target_compile_definitions(mpi_faults PRIVATE OMPI_SKIP_MPICXX)
  target_link_options(mpi_faults PRIVATE LINKER:-z,lazy)
  set_target_properties(mpi_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(test_real mpi_faults)
  real_suite(host)
endif()

if(TARGET shardcheck_cuda_backend)
  # The whole program, with the CUDA backend's own code over a double of NVIDIA's libraries.
  file(GLOB sources CONFIGURE_DEPENDS double/*.cpp)
  add_executable(shardcheck_double ${sources})
  target_link_libraries(shardcheck_double PRIVATE shardcheck_cli shardcheck_cuda_backend)
  set_source_files_properties(double/runtime.cpp double/blas.cpp PROPERTIES COMPILE_OPTIONS -O2)
  set_target_properties(shardcheck_double PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(test_real shardcheck_double)
  real_suite(cuda)
  real_suite(bundle)
  find_program(TORCHRUN torchrun)
  if(TORCHRUN)
    real_suite(torchrun)
    set_tests_properties(real_torchrun PROPERTIES ENVIRONMENT SHARDCHECK_TORCHRUN=${TORCHRUN})
  endif()
endif()
