shardcheck_folders(sim FOLDERS vector kernels fusion . USES shardcheck_core EXCLUDE vector/loops.cpp)

# One copy of the inner loops. Its objects come after the library's own, so a helper from the
# standard library that is not inlined is taken from code that every processor can run.
function(add_vector_loops set)
  add_library(shardcheck_loops_${set} OBJECT vector/loops.cpp)
  target_link_libraries(shardcheck_loops_${set} PRIVATE shardcheck_headers Eigen3::Eigen)
  target_compile_definitions(shardcheck_loops_${set} PRIVATE
    Eigen=Eigen_${set} EIGEN_NO_DEBUG R123_USE_SSE=0
    SHARDCHECK_LOOPS=loops_${set} SHARDCHECK_INSTRUCTION_SET="${set}")
  target_compile_options(shardcheck_loops_${set} PRIVATE
    -O3 -fno-math-errno -fno-trapping-math -fopenmp-simd ${ARGN}
    # GCC warns about the undefined vectors in its own intrinsics, and about any vector type as a
    # template's argument.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized -Wno-ignored-attributes>)
  target_sources(shardcheck_sim PRIVATE $<TARGET_OBJECTS:shardcheck_loops_${set}>)
endfunction()

add_vector_loops(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND SHARDCHECK_VECTOR_LOOPS)
  add_vector_loops(avx2 -mavx2 -mfma)
  add_vector_loops(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl -mavx512bw
    ${SHARDCHECK_MORE_AVX512_OPTIONS})
  set_source_files_properties(vector/dispatch.cpp PROPERTIES COMPILE_DEFINITIONS SHARDCHECK_X86_LOOPS)
endif()
