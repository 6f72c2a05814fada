# libFuzzer targets, which `scripts/soak fuzz` builds and runs. Other builds only compile them.
if(NOT REGRAD_FUZZ)
  add_library(fuzz_targets OBJECT model.cpp data.cpp)
  target_compile_definitions(fuzz_targets PRIVATE REGRAD_PARSER="npy")
  target_link_libraries(fuzz_targets PRIVATE regrad_data)
  return()
endif()

foreach(layer base ir ops autodiff patterns onnx plan data)
  target_compile_options(regrad_${layer} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()

function(regrad_fuzzer parser source layer)
  add_executable(fuzz_${parser} ${source})
  target_compile_definitions(fuzz_${parser} PRIVATE REGRAD_PARSER="${parser}")
  target_link_libraries(fuzz_${parser} PRIVATE ${layer})
  target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
endfunction()

regrad_fuzzer(onnx model.cpp regrad_api)
foreach(parser npy npz safetensors idx csv)
  regrad_fuzzer(${parser} data.cpp regrad_data)
endforeach()
