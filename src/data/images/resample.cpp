#include "data/images/resample.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace regrad::data {
namespace {

/// The weights of the source pixels, from `first`, that make one pixel of the result.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

std::vector<Taps> tapsOfAxis(int64_t size, double start, double length, int64_t count) {
  const double step = length / static_cast<double>(count), reach = std::max(step, 1.0);
  std::vector<Taps> all(count);
  for (int64_t i = 0; i < count; ++i) {
    const double centre = start + (static_cast<double>(i) + 0.5) * step;
    Taps& taps = all[i];
    taps.first = std::clamp<int64_t>(std::lround(centre - reach), 0, size - 1);
    const int64_t end = std::min<int64_t>(std::lround(centre + reach), size);
    float total = 0;
    for (int64_t at = taps.first; at < end; ++at) {
      const double distance = std::abs(static_cast<double>(at) + 0.5 - centre) / reach;
      total += taps.weights.emplace_back(std::max(0.0, 1 - distance));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

}  // namespace

Ints nearest(int64_t size, double start, double length, int64_t count) {
  const double step = length / static_cast<double>(count);
  Ints all(count);
  double centre = start + step / 2;  // summed as in Pillow, so that ties fall the same way
  for (int64_t& index : all) {
    index = std::clamp<int64_t>(static_cast<int64_t>(centre), 0, size - 1);
    centre += step;
  }
  return all;
}

Tensor resample(const Image& image, const Box& box, int64_t height, int64_t width) {
  const int64_t channels = image.channels(), stride = image.width() * channels;
  const std::vector<Taps> across = tapsOfAxis(image.width(), box.left, box.width, width);
  Tensor result(DType::float32, {height, width, channels});
  float* to = result.mutable_values<float>().data();
  std::vector<float> row(stride);
  for (const Taps& down : tapsOfAxis(image.height(), box.top, box.height, height)) {
    std::ranges::fill(row, 0.0F);
    image.visit([&](auto samples) {
      const auto* from = &samples[down.first * stride];
      for (const float weight : down.weights) {
        for (int64_t x = 0; x < stride; ++x) row[x] += weight * static_cast<float>(from[x]);
        from += stride;
      }
    });
    for (const Taps& taps : across) {
      for (int64_t c = 0; c < channels; ++c) {
        float sum = 0;
        for (size_t k = 0; k < taps.weights.size(); ++k) {
          sum += taps.weights[k] * row[(taps.first + k) * channels + c];
        }
        *to++ = sum;
      }
    }
  }
  return result;
}

}  // namespace regrad::data
