#include "kernels/conv/algorithms.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/overlap_add.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

/// Pixel i is the sum of the parts at offsets[j], for j from ends[i - 1] up to ends[i].
template <class T>
void addUpLine(const T* parts, const Ints& offsets, const Ints& ends, int64_t channels, T* line) {
  const int64_t* first = offsets.data();
  for (const int64_t end : ends) {
    const int64_t* last = offsets.data() + end;
    vec::forEachVector<T>(0, channels, [&](auto part) {
      auto sum = vec::zeros<T>();
      for (const int64_t* offset = first; offset != last; ++offset)
        sum += part.load(parts + *offset);
      part.store(sum, line);
    });
    first = last;
    line += channels;
  }
}

REGRAD_INSTANTIATE(addUpLine);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(addUpLine);

ConvShape convolution::withTapsAsChannels(ConvShape shape) {
  Window& w = shape.window;
  shape.inChannels *= w.taps.back();
  w.input.back() = w.output.back();
  w.taps.back() = w.strides.back() = w.dilations.back() = 1;
  w.padBefore.back() = 0;
  return shape;
}

Kernel convolution::thenOverlapAdd(Kernel first, const ConvShape& shape,
                                   const ConvOptions& options) {
  const Window& w = shape.window;
  const int64_t channels = shape.inChannels, width = w.input.back(), taps = w.taps.back();
  Ints offsets, ends;
  for (int64_t pixel = 0; pixel < width; ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t start = pixel + w.padBefore.back() - tap * w.dilations.back();
      const int64_t output = start / w.strides.back();
      if (start >= 0 && start % w.strides.back() == 0 && output < w.output.back())
        offsets.push_back((output * taps + tap) * channels);
    }
    ends.push_back(std::ssize(offsets));
  }
  const int64_t lines = shape.batch * product(w.input) / width;
  const int64_t partsEach = w.output.back() * taps * channels;
  return withReal(options.dtype, [&]<class T>(T) -> Kernel {
    const size_t partBytes = roundUp(lines * partsEach, gemm::kLine<T>) * sizeof(T);
    return {[=, run = std::move(first.run), epilogue = options.epilogue](const Call& call) {
              void* const parts = call.scratch;
              run({call.inputs, &parts, call.scratch + partBytes, call.pool});
              forRanges(call.pool, lines, partsEach, [&](int64_t line, int64_t end) {
                for (; line < end; ++line) {
                  const T* from = static_cast<T*>(parts) + line * partsEach;
                  T* dx = call.out<T>(0) + line * width * channels;
                  REGRAD_DISPATCH(T, addUpLine)(from, offsets, ends, channels, dx);
                  finish(epilogue, call, dx, width, channels, channels);
                }
              });
            },
            partBytes + first.scratchBytes};
  });
}

}  // namespace regrad::kernels
#endif
