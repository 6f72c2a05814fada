#include <algorithm>
#include <cmath>
#include <random>

#include "base/digest.hpp"
#include "base/dtype.hpp"
#include "base/image.hpp"
#include "base/mapped_files.hpp"
#include "base/paths.hpp"
#include "data/conform.hpp"
#include "data/files.hpp"
#include "data/labels.hpp"
#include "data/resample.hpp"
#include "data/sources.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

bool isNamedAsImage(const fs::path& path) {
  constexpr std::string_view kEndings[] = {".jpg",  ".jpeg", ".jfif", ".png", ".bmp",
                                           ".webp", ".tif",  ".tiff", ".jp2", ".j2k",
                                           ".pbm",  ".pgm",  ".ppm",  ".pnm"};
  return std::ranges::count(kEndings, folded(path.extension().string())) > 0;
}

/// Sorted, and without what systems leave in folders.
Paths entriesOf(const fs::path& folder) {
  Paths entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); it != fs::directory_iterator();
       it.increment(error)) {
    const std::string name = it->path().filename();
    const bool is_clutter = name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db";
    if (!is_clutter) entries.push_back(it->path());
  }
  require(!error, "cannot list '{}': {}", folder.string(), error.message());
  std::ranges::sort(entries);
  return entries;
}

bool isFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

void collect(const fs::path& folder, int depth, Paths& images, std::vector<std::string>& skipped) {
  constexpr int kDeepest = 16;
  require(depth < kDeepest, "'{}' lies too deep; do its links form a loop?", folder.string());
  for (const fs::path& entry : entriesOf(folder)) {
    if (isNamedAsImage(entry)) {
      images.push_back(entry);
    } else if (isFolder(entry)) {
      collect(entry, depth + 1, images, skipped);
    } else {
      skipped.push_back(entry);
    }
  }
}

Tensor readImage(const fs::path& path) {
  const Bytes file = readFile(path);
  return MappedFiles(file.span).guard(
      [&] { return concerning("cannot read ", path, [&] { return decodeImage(file.span); }); });
}

/// The form in which the model takes an image.
struct Frame {
  int64_t channels = 3, height = 0, width = 0;
  bool channels_last = false;
};

Frame frameOf(const TensorInfo& input, const ImageOptions& options, const fs::path& first_image) {
  const auto fixed = [&](size_t axis) {
    const auto* size =
        axis < input.shape.size() ? std::get_if<int64_t>(&input.shape[axis]) : nullptr;
    return size != nullptr ? *size : 0;
  };
  const auto isChannels = [&](size_t axis) { return fixed(axis) == 1 || fixed(axis) == 3; };
  Frame frame;
  if (input.shape.size() == 4) {
    frame.channels_last = !isChannels(1) && isChannels(3);
    frame = frame.channels_last ? Frame{fixed(3), fixed(1), fixed(2), true}
                                : Frame{fixed(1) > 0 ? fixed(1) : 3, fixed(2), fixed(3)};
  } else if (input.shape.size() == 3) {
    frame = {1, fixed(1), fixed(2)};
  }
  if (options.size) {
    std::tie(frame.height, frame.width) = std::tuple_cat(*options.size);
  } else if (frame.height == 0 || frame.width == 0) {
    const Ints shape = options.resize ? Ints(2, *options.resize) : readImage(first_image).shape();
    if (frame.height == 0) frame.height = shape[0];
    if (frame.width == 0) frame.width = shape[1];
  }
  require(frame.height > 0 && frame.width > 0, "an image's size must be at least 1");
  if (input.shape.size() == 2 && fixed(1) == frame.height * frame.width) frame.channels = 1;
  return frame;
}

void checkOptions(const ImageOptions& options, const Frame& frame, const TensorInfo& input) {
  for (const std::vector<double>* values : {&options.mean, &options.std}) {
    require(values->size() <= 1 || std::ssize(*values) == frame.channels,
            "mean and std need one value, or one for each of the {} channels", frame.channels);
    require(values->empty() || isFloat(input.dtype), "mean and std need a floating input");
    require(std::ranges::all_of(*values, [](double x) { return std::isfinite(x); }),
            "mean and std must be finite");
  }
  require(std::ranges::count(options.std, 0.0) == 0, "std must not be 0");
  require(options.crop.value_or(1) > 0 && options.crop.value_or(1) <= 1,
          "crop is a share of the area, above 0 and at most 1");
  require(!options.resize || *options.resize >= std::max(frame.height, frame.width),
          "resize must be at least the image size, {} by {}", frame.height, frame.width);
}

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

class ImageFolder : public Dataset {
 public:
  ImageFolder(Paths images, std::shared_ptr<Dataset> labels, const DatasetOptions& options,
              DatasetInfo info)
      : images_(std::move(images)),
        labels_(std::move(labels)),
        input_(options.inputs.empty() ? TensorInfo{.name = "x", .has_rank = false}
                                      : options.inputs[0]),
        options_(options.images),
        scale_(isFloat(input_.dtype) ? options.scale.value_or(1.0 / 255) : 1),
        frame_(frameOf(input_, options_, images_[0])),
        info_(std::move(info)) {
    const bool suits =
        suitedShape(shapeOf(1), input_) && (frame_.channels == 1 || frame_.channels == 3);
    require(suits, "images of shape {} do not suit the input '{}' of shape {}",
            toString(shapeOf(1)), input_.name, detail::shape_text(input_));
    checkOptions(options_, frame_, input_);
    info_.notes.push_back(
        fmt::format("the images become {} {}, scaled by {:g}{}", dtype_name(input_.dtype),
                    toString(shapeOf(std::ssize(images_))), scale_,
                    options_.mean.empty() && options_.std.empty() ? ", with no mean or std"
                                                                  : " and normalised"));
  }

  int64_t rows() const override { return std::ssize(images_); }
  DatasetInfo info() const override { return info_; }

  // The contents are left out, so that a run that a damaged image has ended goes on once that is
  // mended.
  uint64_t digest() const override {
    Digest digest;
    for (const fs::path& image : images_) digest.text(image.filename().native());
    return digest.number(labels_ ? labels_->digest() : 0).value();
  }

  Tensors read(std::span<const int64_t> rows, std::optional<uint64_t> seed) const override {
    checkRows(*this, rows);
    Tensor pixels(DType::float32, shapeOf(std::ssize(rows)));
    const int64_t size = frame_.channels * frame_.height * frame_.width;
    for (size_t i = 0; i < rows.size(); ++i) {
      const Tensor image = withChannels(readImage(images_[rows[i]]), frame_.channels);
      Box box = centreOf(image);
      bool mirror = false;
      if (seed) {
        std::seed_seq key{*seed, *seed >> 32, static_cast<uint64_t>(rows[i])};
        std::mt19937_64 random(key);
        mirror = options_.flip && uniform(random) < 0.5;
        if (options_.crop) box = randomBox(wholeOf(image), *options_.crop, random);
      }
      place(resample(image, box, frame_.height, frame_.width).values<float>(), mirror,
            pixels.mutable_values<float>().subspan(i * size, size));
    }
    Tensors batch = labels_ ? labels_->read(rows, seed) : Tensors();
    batch[input_.name] = conform(pixels, input_);
    return batch;
  }

 private:
  Ints shapeOf(int64_t rows) const {
    return frame_.channels_last ? Ints{rows, frame_.height, frame_.width, frame_.channels}
                                : Ints{rows, frame_.channels, frame_.height, frame_.width};
  }

  static Box wholeOf(const Tensor& image) {
    return {0, 0, static_cast<double>(image.shape()[0]), static_cast<double>(image.shape()[1])};
  }

  Box centreOf(const Tensor& image) const {
    const Box whole = wholeOf(image);
    if (!options_.resize) return whole;
    const double step = std::min(whole.height, whole.width) / static_cast<double>(*options_.resize);
    const double height = step * static_cast<double>(frame_.height);
    const double width = step * static_cast<double>(frame_.width);
    return {(whole.height - height) / 2, (whole.width - width) / 2, height, width};
  }

  /// Mirrors, normalises and lays out one image of [H, W, C].
  void place(std::span<const float> from, bool mirror, std::span<float> to) const {
    const auto [channels, height, width, channels_last] = frame_;
    const bool rounds = !isFloat(input_.dtype);
    for (int64_t c = 0; c < channels; ++c) {
      const double mean = options_.mean.empty() ? 0 : options_.mean[c % options_.mean.size()];
      const double spread = options_.std.empty() ? 1 : options_.std[c % options_.std.size()];
      const auto gain = static_cast<float>(scale_ / spread),
                 shift = static_cast<float>(mean / spread);
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width; ++x) {
          const float value = from[(y * width + (mirror ? width - 1 - x : x)) * channels + c];
          to[channels_last ? (y * width + x) * channels + c : (c * height + y) * width + x] =
              rounds ? std::round(value) : value * gain - shift;
        }
      }
    }
  }

  Paths images_;
  std::shared_ptr<Dataset> labels_;
  TensorInfo input_;
  ImageOptions options_;
  double scale_;
  Frame frame_;
  DatasetInfo info_;
};

}  // namespace

std::shared_ptr<Dataset> openImageFolder(const fs::path& folder, const DatasetOptions& options,
                                         DatasetInfo info) {
  require(options.inputs.size() <= 1 && options.targets.size() <= 1,
          "a folder of images feeds one input and one target");
  require(options.target.empty(), "the target of an image is the name of its folder");
  Paths images;
  std::vector<std::string> skipped;
  Labels labels(options.classes);
  for (const fs::path& entry : entriesOf(folder)) {
    const size_t before = images.size();
    if (isFolder(entry)) collect(entry, 0, images, skipped);
    if (images.size() == before) skipped.push_back(entry);
    for (size_t i = before; i < images.size(); ++i) {
      require(folded(entry.filename().string()) != "train" || images[i].parent_path() == entry,
              "it seems to hold the splits of a data set; open '{}'", entry.string());
      labels.add(entry.filename().string());
    }
  }
  require(!images.empty(), "expected a folder of images for each class, as in cat/1.jpg");

  if (!skipped.empty()) info.notes.push_back("not using " + quotedList(skipped, 3));
  const Tensor indices = labels.finish(info);
  std::shared_ptr<Dataset> targets;
  for (const TensorInfo& prediction : options.targets) {
    checkClassCount(prediction, info);
    targets = datasetOf({{"the class", inMemory(indices),
                          wantedTarget(DType::string, indices.shape(), prediction)}},
                        {});
  }
  return std::make_shared<ImageFolder>(std::move(images), targets, options, std::move(info));
}

bool holdsImage(const fs::path& folder, const fs::path& file) {
  std::error_code ignored;
  // A folder may hold millions, so it is listed only for a file that may be among them.
  if (!isNamedAsImage(file) && !isNamedAsImage(resolved(file)) &&
      fs::hard_link_count(file, ignored) == 1) {
    return false;
  }
  Paths images;
  std::vector<std::string> skipped;
  for (const fs::path& entry : entriesOf(folder)) {
    if (isFolder(entry)) collect(entry, 0, images, skipped);
  }
  return std::ranges::any_of(
      images, [&](const fs::path& image) { return fs::equivalent(image, file, ignored); });
}

}  // namespace regrad::data
