#pragma once

namespace regrad {

/// The least magnitude that a block's greatest code stands for, so that 127 over it is finite.
constexpr float kLeastReach = 0x1p-119F;

}  // namespace regrad
