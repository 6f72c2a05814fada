#include <algorithm>
#include <cmath>

#include "base/digest.hpp"
#include "base/dtype.hpp"
#include "data/conform.hpp"
#include "data/files.hpp"
#include "data/images/contents.hpp"
#include "data/images/frame.hpp"
#include "data/images/masks.hpp"
#include "data/labels.hpp"
#include "data/sources.hpp"

namespace regrad::data {
namespace {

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

/// The class index of each row, if there is a target.
std::shared_ptr<Dataset> labelsOf(const std::vector<std::string>& folders,
                                  const DatasetOptions& options, DatasetInfo& info) {
  Labels labels(options.classes, Labels::Spellings::apart);
  for (const std::string& folder : folders) labels.add(folder);
  const Tensor indices = labels.finish(info);
  if (options.targets.empty()) return nullptr;
  checkClassCount(options.targets[0], info);
  return datasetOf({{"the class", inMemory(indices),
                     wantedTarget(DType::string, indices.shape(), options.targets[0])}},
                   {});
}

/// The options, with what they leave open as it was in training.
DatasetOptions withKnown(DatasetOptions options) {
  if (!options.known.images) return options;
  const Preprocessing::Images& known = *options.known.images;
  ImageOptions& images = options.images;
  if (!images.size && !images.resize) images.resize = known.resize;
  if (!images.size) images.size = known.size;
  if (images.mean.empty()) images.mean = known.mean;
  if (images.std.empty()) images.std = known.std;
  if (!options.scale) options.scale = known.scale;
  return options;
}

class ImageFolder : public Dataset {
 public:
  ImageFolder(FolderContents contents, const DatasetOptions& options, DatasetInfo info)
      : images_(std::move(contents.images)),
        input_(options.inputs.empty() ? TensorInfo{.name = "x", .has_rank = false}
                                      : options.inputs[0]),
        options_(options.images),
        scale_(isFloat(input_.dtype) ? options.scale.value_or(1.0 / 255) : 1),
        frame_(frameOf(input_, options_, images_[0])),
        info_(std::move(info)) {
    if (!contents.classes.empty()) labels_ = labelsOf(contents.classes, options, info_);
    const bool suits = suitedShape(shapeOf(1), input_) && contains({1, 3, 4}, frame_.channels);
    require(suits, "images of shape {} do not suit the input '{}' of shape {}",
            toString(shapeOf(1)), input_.name, detail::shape_text(input_));
    checkOptions(options_, frame_, input_);
    if (!contents.masks.empty()) masks_.emplace(std::move(contents.masks), frame_, options, info_);
    info_.kept = {"file"};
    info_.preprocessing.images = {
        {frame_.height, frame_.width}, options_.resize, scale_, options_.mean, options_.std};
    if (options.known.images) return;
    info_.notes.push_back(
        fmt::format("the images become {} {}, scaled by {:g}{}", dtype_name(input_.dtype),
                    toString(shapeOf(std::ssize(images_))), scale_,
                    options_.mean.empty() && options_.std.empty() ? ", with no mean or std"
                                                                  : " and normalised"));
  }

  int64_t rows() const override { return std::ssize(images_); }
  DatasetInfo info() const override { return info_; }

  Tensors read_kept(std::span<const int64_t> rows) const override {
    checkRows(*this, rows);
    std::vector<std::string> names;
    for (const int64_t row : rows) names.push_back(images_[row].string());
    return {{"file", Tensor::strings(names, {std::ssize(rows)})}};
  }

  // The contents are left out, so that a run that a damaged image has ended goes on once that is
  // mended.
  uint64_t digest() const override {
    Digest digest;
    for (const std::filesystem::path& image : images_) digest.text(image.filename().string());
    return digest.number(labels_ ? labels_->digest() : masks_ ? masks_->digest() : 0).value();
  }

  Tensors read(std::span<const int64_t> rows, std::optional<uint64_t> seed) const override {
    checkRows(*this, rows);
    Tensor pixels(DType::float32, shapeOf(std::ssize(rows)));
    const int64_t size = frame_.channels * frame_.height * frame_.width;
    Tensor masks = masks_ ? masks_->newBatch(std::ssize(rows)) : Tensor();
    forEachFile(std::ssize(rows), options_.threads, [&](int64_t i) {
      const Image image = withChannels(upright(readImage(images_[rows[i]])), frame_.channels);
      const View view = viewOf(image, frame_, options_, seed, rows[i]);
      place(image, view, pixels.mutable_values<float>().subspan(i * size, size));
      if (masks_) masks_->read(rows[i], image, view, masks, i);
    });
    Tensors batch = labels_ ? labels_->read(rows, seed) : Tensors();
    if (masks_) batch[masks_->name()] = masks;
    batch[input_.name] = conform(pixels, input_);
    return batch;
  }

 private:
  Ints shapeOf(int64_t rows) const {
    return frame_.channels_last ? Ints{rows, frame_.height, frame_.width, frame_.channels}
                                : Ints{rows, frame_.channels, frame_.height, frame_.width};
  }

  /// Resizes, mirrors, normalises and lays out one image.
  void place(const Image& image, const View& view, std::span<float> to) const {
    const auto [channels, height, width, channels_last] = frame_;
    const Tensor resized = resample(image, view.box, height, width);
    const std::span from = resized.values<float>();
    const bool rounds = !isFloat(input_.dtype), mirror = view.mirror;
    // White is 255 at any depth, but for an input that is made to hold 16 bits.
    const double depth = input_.dtype == DType::uint16 ? 1 : 255 / static_cast<double>(image.white);
    for (int64_t c = 0; c < channels; ++c) {
      const double mean = options_.mean.empty() ? 0 : options_.mean[c % options_.mean.size()];
      const double spread = options_.std.empty() ? 1 : options_.std[c % options_.std.size()];
      const auto gain = static_cast<float>(depth * scale_ / spread),
                 shift = static_cast<float>(mean / spread);
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width; ++x) {
          const float value = from[(y * width + (mirror ? width - 1 - x : x)) * channels + c];
          to[channels_last ? (y * width + x) * channels + c : (c * height + y) * width + x] =
              rounds ? std::round(value * gain) : value * gain - shift;
        }
      }
    }
  }

  Paths images_;
  std::shared_ptr<Dataset> labels_;
  std::optional<Masks> masks_;
  TensorInfo input_;
  ImageOptions options_;
  double scale_;
  Frame frame_;
  DatasetInfo info_;
};

void refuseTableOptions(const DatasetOptions& options) {
  require(options.inputs.size() <= 1 && options.targets.size() <= 1,
          "a folder of images feeds one input and one target");
  require(options.target.empty(), "the target of an image is the name of its folder, or its mask");
  require(options.sample_weight.empty(), "images have no column to weigh the rows");
  require(options.keep.empty() || options.keep == std::vector<std::string>{"file"},
          "images have no columns to keep, but for 'file'");
}

}  // namespace

std::shared_ptr<Dataset> openImageFolder(const std::filesystem::path& folder,
                                         const DatasetOptions& options, DatasetInfo info) {
  refuseTableOptions(options);
  FolderContents contents = findContents(folder, options, info.notes);
  return std::make_shared<ImageFolder>(std::move(contents), withKnown(options), std::move(info));
}

std::shared_ptr<Dataset> openImages(std::span<const DataFile> files, const DatasetOptions& options,
                                    DatasetInfo info) {
  refuseTableOptions(options);
  FolderContents contents;
  for (const DataFile& file : files) {
    const Paths found = concerning("cannot read ", file.path,
                                   [&] { return findImages(file.path, options, info.notes); });
    contents.images.insert(contents.images.end(), found.begin(), found.end());
  }
  return std::make_shared<ImageFolder>(std::move(contents), withKnown(options), std::move(info));
}

}  // namespace regrad::data
