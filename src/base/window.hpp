#pragma once

#include "base/ints.hpp"

namespace regrad {

/// How a window slides over the spatial axes of a channels-last tensor, [batch, spatial...,
/// channels]. Each list has one entry for each spatial axis. Tap t of output position o reads input
/// position o * strides + t * dilations - padBefore; positions outside the input contribute
/// nothing.
struct Window {
  Ints input;
  Ints output;
  Ints taps;
  Ints strides;
  Ints dilations;
  Ints padBefore;  ///< may be negative
};

/// x is [batch, window.input..., inChannels] and y is [batch, window.output..., outChannels].
/// The filter is [window.taps..., inChannels / groups, outChannels].
struct ConvShape {
  int64_t batch = 1;
  int64_t inChannels = 1;
  int64_t outChannels = 1;
  int64_t groups = 1;
  Window window;
};

/// Whether each pixel of y is the same pixel of x times one matrix.
inline bool isPointwise(const ConvShape& s) {
  const Window& w = s.window;
  const Ints ones(w.taps.size(), 1);
  return s.groups == 1 && w.input == w.output && w.taps == ones && w.strides == ones &&
         w.padBefore == Ints(ones.size(), 0);
}

}  // namespace regrad
