#pragma once

#include "base/thread_pool.hpp"

namespace regrad::kernels {

/// The float32 multiply-adds a second that the pool's threads reach in registers, over about a
/// millisecond. Take the greatest of several readings.
double multiplyAddPeak(ThreadPool& pool);

}  // namespace regrad::kernels
