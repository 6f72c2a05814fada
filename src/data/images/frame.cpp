#include "data/images/frame.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.hpp"

namespace regrad::data {
namespace {

/// In [0, 1), and the same with every standard library.
double uniform(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

/// As torchvision's RandomResizedCrop: a random area, with sides between 3:4 and 4:3.
Box randomBox(const Box& whole, double least, std::mt19937_64& random) {
  const double area = whole.height * whole.width * std::lerp(least, 1.0, uniform(random));
  const double ratio = std::pow(4.0 / 3, 2 * uniform(random) - 1);
  Box box{.height = std::min(std::sqrt(area / ratio), whole.height)};
  box.width = std::min(area / box.height, whole.width);
  box.height = std::min(area / box.width, whole.height);
  box.top = (whole.height - box.height) * uniform(random);
  box.left = (whole.width - box.width) * uniform(random);
  return box;
}

Box centreOf(const Box& whole, const Frame& frame, int64_t shorter_side) {
  const double step = std::min(whole.height, whole.width) / static_cast<double>(shorter_side);
  const double height = step * static_cast<double>(frame.height);
  const double width = step * static_cast<double>(frame.width);
  return {(whole.height - height) / 2, (whole.width - width) / 2, height, width};
}

}  // namespace

int64_t fixedSize(const TensorInfo& info, size_t axis) {
  const auto* size = axis < info.shape.size() ? std::get_if<int64_t>(&info.shape[axis]) : nullptr;
  return size != nullptr ? *size : 0;
}

Frame frameOf(const TensorInfo& input, const ImageOptions& options,
              const std::filesystem::path& first_image) {
  const auto fixed = [&](size_t axis) { return fixedSize(input, axis); };
  // A 4 is the side of a small image where the other end has grey or RGB.
  const auto likeChannels = [&](size_t axis) {
    return fixed(axis) == 1 || fixed(axis) == 3 ? 2 : fixed(axis) == 4 ? 1 : 0;
  };
  Frame frame;
  if (input.shape.size() == 4) {
    frame = likeChannels(3) > likeChannels(1)
                ? Frame{fixed(3), fixed(1), fixed(2), true}
                : Frame{fixed(1) > 0 ? fixed(1) : 3, fixed(2), fixed(3)};
  } else if (input.shape.size() == 3) {
    frame = {1, fixed(1), fixed(2)};
  }
  if (options.size) {
    std::tie(frame.height, frame.width) = std::tuple_cat(*options.size);
  } else if (frame.height == 0 || frame.width == 0) {
    const Ints shape =
        options.resize ? Ints(2, *options.resize) : upright(readImage(first_image)).samples.shape();
    if (frame.height == 0) frame.height = shape[0];
    if (frame.width == 0) frame.width = shape[1];
  }
  require(frame.height > 0 && frame.width > 0, "an image's size must be at least 1");
  if (input.shape.size() == 2 && fixed(1) == frame.height * frame.width) frame.channels = 1;
  return frame;
}

View viewOf(const Image& image, const Frame& frame, const ImageOptions& options,
            std::optional<uint64_t> seed, int64_t row) {
  const Box whole{0, 0, static_cast<double>(image.height()), static_cast<double>(image.width())};
  View view{options.resize ? centreOf(whole, frame, *options.resize) : whole};
  if (!seed) return view;
  std::seed_seq key{*seed, *seed >> 32, static_cast<uint64_t>(row)};
  std::mt19937_64 random(key);
  view.mirror = options.flip && uniform(random) < 0.5;
  if (options.crop) view.box = randomBox(whole, *options.crop, random);
  return view;
}

}  // namespace regrad::data
