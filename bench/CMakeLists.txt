# Benchmarks of single kernels. Each prints shares of the multiply-add peak that it measures itself.
add_library(bench_measure STATIC measure.cpp)
target_include_directories(bench_measure PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_measure PUBLIC regrad_kernels)

foreach(name matmul conv)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE bench_measure)
endforeach()
