add_executable(allocations EXCLUDE_FROM_ALL allocations.cpp)
target_link_libraries(allocations PRIVATE shardcheck_checker shardcheck_sim)

# Built only by bench/run, with the flags of the loops that it times.
foreach(set avx2 avx512)
  if(TARGET shardcheck_loops_${set})
    add_executable(product_${set} EXCLUDE_FROM_ALL product.cpp)
    target_link_libraries(product_${set} PRIVATE shardcheck_core Eigen3::Eigen)
    foreach(property COMPILE_OPTIONS COMPILE_DEFINITIONS)
      get_target_property(value shardcheck_loops_${set} ${property})
      set_target_properties(product_${set} PROPERTIES ${property} "${value}")
    endforeach()
  endif()
endforeach()
