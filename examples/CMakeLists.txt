add_executable(train_and_differentiate train_and_differentiate.cpp)
target_link_libraries(train_and_differentiate PRIVATE regrad::regrad)

# The example runs as a test, on a model that the onnx package in .venv writes.
add_test(NAME example_model COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python
                                    ${CMAKE_CURRENT_SOURCE_DIR}/small_model.py small.onnx)
add_test(NAME example COMMAND train_and_differentiate small.onnx tuned.onnx)
set_tests_properties(example_model PROPERTIES FIXTURES_SETUP small_model)
set_tests_properties(example PROPERTIES FIXTURES_REQUIRED small_model)
