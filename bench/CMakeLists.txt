# Benchmarks of single kernels. Each prints shares of the multiply-add peak that it measures itself.
add_library(bench_measure STATIC measure.cpp)
target_include_directories(bench_measure PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_measure PUBLIC regrad_kernels)

foreach(name matmul conv)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE bench_measure)
endforeach()

# The library again, with a simulated thread pool, for cores.py.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  get_property(objects GLOBAL PROPERTY REGRAD_OBJECTS)
  add_library(bench_cores SHARED EXCLUDE_FROM_ALL many_cores.cpp ${objects})
  target_link_libraries(bench_cores PRIVATE regrad_c_api)
  set_target_properties(bench_cores PROPERTIES OUTPUT_NAME regrad SOVERSION ${PROJECT_VERSION_MAJOR}
                                               LIBRARY_OUTPUT_DIRECTORY cores)
  foreach(wrapped NOW:_ZNSt6chrono3_V212steady_clock3nowEv
                  RUN:_ZN6regrad10ThreadPool3runElNS_11FunctionRefIFvliEEE
                  TEAMS:_ZN6regrad10ThreadPool10runInTeamsElNS_11FunctionRefIFvlRS0_EEE)
    string(REGEX MATCH "(.*):(.*)" wrapped ${wrapped})
    target_compile_definitions(bench_cores PRIVATE ${CMAKE_MATCH_1}_SYMBOL="${CMAKE_MATCH_2}")
    target_link_options(bench_cores PRIVATE LINKER:--wrap=${CMAKE_MATCH_2})
  endforeach()
endif()
