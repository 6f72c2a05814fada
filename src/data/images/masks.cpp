#include "data/images/masks.hpp"

#include <algorithm>
#include <charconv>
#include <mutex>
#include <set>

#include "base/digest.hpp"
#include "base/interrupt.hpp"
#include "data/files.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

constexpr int32_t kWhite = 255;

/// The first sample of each pixel, as uint16 [H, W]: a grey value, or an index into the palette.
Tensor valuesOf(const Image& mask) {
  Tensor values(DType::uint16, {mask.height(), mask.width()});
  const std::span to = values.mutable_values<uint16_t>();
  const int64_t channels = mask.channels();
  mask.visit([&](auto from) {
    bool isGrey = true, isFlat = true, hasFlatAlpha = true;
    for (size_t i = 0; i < to.size(); ++i) {
      const auto* pixel = &from[i * channels];
      to[i] = pixel[0];
      isGrey &= channels < 3 || (pixel[0] == pixel[1] && pixel[0] == pixel[2]);
      isFlat &= pixel[0] == from[0];
      hasFlatAlpha &= !mask.hasAlpha || pixel[channels - 1] == from[channels - 1];
    }
    require(isGrey && (hasFlatAlpha || !isFlat),
            "it marks its classes by {}; save masks with a palette, or with the class index as the "
            "grey value",
            isGrey ? "transparency" : "RGB colours");
  });
  return values;
}

/// How a value looks: its grey, with 255 for white at any depth, or a negative number for a colour.
int32_t shadeOf(const Image& mask, int32_t value) {
  if (mask.palette.empty())
    return value == mask.white && (value == 1 || value == 0xFFFF) ? kWhite : value;
  const auto [red, green, blue, alpha] = mask.palette[value];
  return red == green && red == blue ? red : -(red << 16 | green << 8 | blue);
}

/// The values that a folder's masks hold.
struct Census {
  struct Use {
    int64_t pixels = 0;
    int64_t first = INT64_MAX;  ///< of the files

    void add(const Use& more) {
      pixels += more.pixels;
      first = std::min(first, more.first);
    }
  };

  Census(const Paths& files, std::optional<int> threads) {
    constexpr int64_t kBetweenPolls = 256;
    for (int64_t from = 0; from < std::ssize(files); from += kBetweenPolls) {
      pollInterrupt();
      forEachFile(std::min(kBetweenPolls, std::ssize(files) - from), threads,
                  [&](int64_t i) { add(files[from + i], from + i); });
    }
  }

  void add(const std::filesystem::path& file, int64_t index) {
    const Image mask = readImage(file);
    const Tensor values = concerning("cannot use the mask ", file, [&] { return valuesOf(mask); });
    Ints counts(mask.white + 1);
    for (const uint16_t value : values.values<uint16_t>()) ++counts[value];
    const std::scoped_lock lock(mutex);
    for (int32_t value = 0; value <= mask.white; ++value) {
      if (counts[value] > 0) uses[{value, shadeOf(mask, value)}].add({counts[value], index});
    }
    if (mask.isJpeg) firstJpeg = std::min(firstJpeg, index);
  }

  /// An index is a class only if it looks the same in each file. Black and white may have any.
  bool needsShades() const {
    std::set<int32_t> values;
    int blacks = 0, others = 0;
    for (const auto& [look, use] : uses) {
      if (!values.insert(look.first).second) return true;
      blacks += look.second == 0 ? 1 : 0;
      others += look.second != 0 && look.second != kWhite ? 1 : 0;
    }
    return blacks == 1 && others == 0;
  }

  bool holds(int32_t value) const {
    return std::ranges::any_of(uses, [&](const auto& entry) { return entry.first.first == value; });
  }

  std::mutex mutex;
  std::map<std::pair<int32_t, int32_t>, Use> uses;  ///< by value and shade
  int64_t firstJpeg = INT64_MAX;
};

using ValueUses = std::map<int32_t, Census::Use>;

/// Whether the masks were black and white before JPEG or anti-aliasing blurred their edges.
bool areBlurred(const ValueUses& values) {
  int64_t all = 0, middle = 0;
  bool isNearWhite = false;
  for (const auto& [value, use] : values) {
    all += use.pixels;
    middle += value >= 32 && value < 224 ? use.pixels : 0;
    isNearWhite |= value >= 224 && value < kWhite;
  }
  return isNearWhite && values.size() > 4 && values.rbegin()->first <= kWhite && 5 * middle < all;
}

/// The index of each class by its name, if all the names are numbers.
std::map<int32_t, int64_t> numberedClasses(const std::vector<std::string>& classes) {
  std::map<int32_t, int64_t> indices;
  for (const std::string& name : classes) {
    const std::string_view text = trimmed(name);
    const char* end = std::to_address(text.end());
    int32_t value = 0;
    if (std::from_chars(std::to_address(text.begin()), end, value).ptr != end) return {};
    require(indices.emplace(value, indices.size()).second, "the class '{}' is given twice", name);
  }
  return indices;
}

/// The class of each value, for a model of `count` classes. A value to be ignored stays as it is.
std::map<int32_t, int64_t> classesOf(const ValueUses& values, std::optional<int64_t> count,
                                     bool hasOneLogit, const Census& census, const Paths& files,
                                     const DatasetOptions& options, DatasetInfo& info) {
  const std::map<int32_t, int64_t> named = numberedClasses(options.classes);
  const std::optional<int64_t> ignored = options.ignore_index;
  const bool hasJpeg = census.firstJpeg < std::ssize(files);
  const bool isSharp = values.size() == values.count(0) + values.count(kWhite);
  const bool isBlurred = (hasJpeg || count == 2) && areBlurred(values);
  if (hasJpeg && !isSharp && !isBlurred) {
    fail("the mask '{}' is a JPEG file, whose compression changes class indices; save masks as PNG",
         files[census.firstJpeg].string());
  }
  const bool isWhiteALabel = census.holds(kWhite) && (ignored == kWhite || count > kWhite);
  const bool isBinary = isBlurred || (isSharp && !isWhiteALabel);

  std::map<int32_t, int64_t> classes;
  std::vector<int32_t> strays;
  for (const auto& [value, use] : values) {
    const int32_t sharp = !isBlurred ? value : value < 128 ? 0 : kWhite;
    int64_t& index = classes[value] = sharp;
    if (sharp == ignored && (sharp == 0 || !isBinary)) continue;
    if (named.contains(sharp)) {
      index = named.at(sharp);
    } else if (isBinary && (named.empty() || named.contains(sharp / kWhite))) {
      index = named.empty() ? sharp / kWhite : named.at(sharp / kWhite);
    } else if (!named.empty() || index >= count.value_or(INT64_MAX)) {
      strays.push_back(value);
    }
    require(index != ignored || named.empty(),
            "the value {} of the masks becomes the class index {}, which the loss ignores; list "
            "the ignored value as the class of that index",
            value, index);
  }
  // Where the loss is not known, it may leave out one value, and refuses that if it does not.
  const bool mayBeIgnored = !ignored && !hasOneLogit && strays.size() == 1 &&
                            strays[0] >= count.value_or(std::ssize(named));
  if (!strays.empty() && !mayBeIgnored) {
    fail(
        "the mask '{}' holds the value {}, and the classes are {}. Give the model more with "
        "with_head or --classes, leave a value out with ignore_index= or --ignore-index, or list "
        "the value of each class with classes= or --labels",
        files[values.at(strays[0]).first].string(), strays[0],
        named.empty() ? fmt::format("0 to {}", *count - 1) : quotedList(options.classes));
  }
  std::vector<std::string> found;
  found.reserve(values.size());
  for (const auto& [value, use] : values) found.push_back(std::to_string(value));
  info.notes.push_back(isBinary && named.empty()
                           ? "the masks are black and white, which are the classes 0 and 1"
                           : "the masks hold the values " + quotedList(found));
  return classes;
}

}  // namespace

Masks::Masks(Paths files, const Frame& input, const DatasetOptions& options, DatasetInfo& info)
    : files_(std::move(files)), name_(options.targets[0].name) {
  const TensorInfo& prediction = options.targets[0];
  const size_t rank = prediction.shape.size();
  require(!prediction.has_rank || rank == 3 || rank == 4,
          "masks need a model that predicts each pixel, and this one gives {}; if the folders are "
          "classes, name them with classes= or --labels",
          detail::shape_text(prediction));
  const auto size = [&](size_t axis) { return fixedSize(prediction, axis); };
  const auto isLikeInput = [&](size_t axis) {
    return size(axis) == input.height && size(axis + 1) == input.width;
  };
  const bool isLast =
      rank == 3 || (isLikeInput(1) != isLikeInput(2) ? isLikeInput(1) : input.channels_last);
  const size_t rows = isLast ? 1 : 2;
  height_ = size(rows) > 0 ? size(rows) : input.height;
  width_ = size(rows + 1) > 0 ? size(rows + 1) : input.width;
  const int64_t logits = rank == 3 ? 1 : size(isLast ? 3 : 1);
  shape_ = {height_, width_};
  if (rank == 4 && logits == 1) shape_.insert(isLast ? shape_.end() : shape_.begin(), 1);
  const auto count = logits > 0 ? std::optional(std::max<int64_t>(logits, 2)) : std::nullopt;
  require(std::ssize(options.classes) <= count.value_or(INT64_MAX),
          "there are {} classes, and the model has {}", options.classes.size(), count.value_or(0));

  const Census census(files_, options.images.threads);
  usesShades_ = census.needsShades();
  ValueUses values;
  for (const auto& [look, use] : census.uses)
    values[usesShades_ ? look.second : look.first].add(use);
  if (const auto& [value, use] = *values.begin(); value < 0) {
    fail("the masks have different palettes, as in '{}', so an index does not stand for one class",
         files_[use.first].string());
  }
  classes_ = classesOf(values, count, logits == 1, census, files_, options, info);
  info.classes = options.classes;
}

uint64_t Masks::digest() const {
  Digest digest;
  for (const std::filesystem::path& file : files_) digest.text(file.filename().string());
  for (const auto& [value, index] : classes_) digest.number(value).number(index);
  return digest.value();
}

Tensor Masks::newBatch(int64_t rows) const {
  Ints shape = shape_;
  shape.insert(shape.begin(), rows);
  return {DType::int64, shape};
}

void Masks::read(int64_t row, const Image& image, const View& view, Tensor& batch,
                 int64_t place) const {
  const Image mask = upright(readImage(files_[row]));
  concerning("cannot use the mask ", files_[row], [&] {
    require(mask.height() == image.height() && mask.width() == image.width(),
            "its size is {} by {}, and that of its image is {} by {}{}", mask.width(),
            mask.height(), image.width(), image.height(),
            mask.height() == image.width() && mask.width() == image.height()
                ? ", with any EXIF orientation applied"
                : "");
    Ints indices(mask.white + 1, -1);
    const Tensor values = valuesOf(mask);
    const std::span from = values.values<uint16_t>();
    Ints columns = nearest(mask.width(), view.box.left, view.box.width, width_);
    if (view.mirror) std::ranges::reverse(columns);
    int64_t* to = &batch.mutable_values<int64_t>()[place * height_ * width_];
    for (const int64_t y : nearest(mask.height(), view.box.top, view.box.height, height_)) {
      for (const int64_t x : columns) {
        const uint16_t value = from[y * mask.width() + x];
        if (indices[value] < 0) {
          const auto found = classes_.find(usesShades_ ? shadeOf(mask, value) : value);
          require(found != classes_.end(), "it has changed since the folder was opened");
          indices[value] = found->second;
        }
        *to++ = indices[value];
      }
    }
  });
}

}  // namespace regrad::data
