#pragma once

#include "machine.hpp"
#include "regrad/tensor.hpp"

namespace fake {

constexpr int kCudnnRefusal = 3000;

struct Cudnn : Object {
  Handle stream = nullptr;
};

regrad::DType cudnnType(int code);

}  // namespace fake
