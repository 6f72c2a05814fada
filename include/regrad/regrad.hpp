#pragma once

// All of Regrad's C++ interface. What lies in a namespace inside `regrad`, such as `detail`, is no
// part of it.

#include <string_view>

#include "regrad/builder.hpp"
#include "regrad/check.hpp"
#include "regrad/data.hpp"
#include "regrad/dataset.hpp"
#include "regrad/derivatives.hpp"
#include "regrad/error.hpp"
#include "regrad/extensions.hpp"
#include "regrad/files.hpp"
#include "regrad/forward_pass.hpp"
#include "regrad/generator.hpp"
#include "regrad/inference.hpp"
#include "regrad/interrupt.hpp"
#include "regrad/losses.hpp"
#include "regrad/model.hpp"
#include "regrad/optimizers.hpp"
#include "regrad/patterns.hpp"
#include "regrad/predict.hpp"
#include "regrad/sources.hpp"
#include "regrad/task.hpp"
#include "regrad/tensor.hpp"
#include "regrad/text.hpp"
#include "regrad/training.hpp"

#pragma GCC visibility push(default)
namespace regrad {

/// The library's version, as "major.minor.patch".
std::string_view version();

}  // namespace regrad
#pragma GCC visibility pop
