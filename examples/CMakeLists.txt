# Also a project of its own, for an installed Regrad:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.25)
project(regrad_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(regrad REQUIRED)
endif()

add_executable(example_cpp train_and_differentiate.cpp)
target_link_libraries(example_cpp PRIVATE regrad::regrad)

add_executable(example_c train_and_differentiate.c)
target_link_libraries(example_c PRIVATE regrad::regrad)

# Within Regrad's build they run as tests, on a model that the onnx package in .venv writes.
if(NOT PROJECT_IS_TOP_LEVEL)
  add_test(NAME example_model COMMAND ${regrad_SOURCE_DIR}/.venv/bin/python
                                      ${PROJECT_SOURCE_DIR}/small_model.py small.onnx)
  set_tests_properties(example_model PROPERTIES FIXTURES_SETUP small_model)
  foreach(example example_cpp example_c)
    add_test(NAME ${example} COMMAND ${example} small.onnx ${example}.onnx)
    set_tests_properties(${example} PROPERTIES FIXTURES_REQUIRED small_model)
  endforeach()
endif()
