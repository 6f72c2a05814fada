#include "fit/batches.hpp"

#include <charconv>
#include <cmath>
#include <deque>
#include <random>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/ints.hpp"
#include "data/sources.hpp"
#include "fit/read_ahead.hpp"

namespace regrad {
namespace {

// std::shuffle would give another order with each standard library.
void shuffle(Ints& rows, uint64_t seed) {
  std::mt19937_64 random(seed);
  for (size_t left = rows.size(); left > 1; --left)
    std::swap(rows[left - 1], rows[random() % left]);
}

/// Batches that are cut from rows.
class RowBatches : public Batches {
 public:
  RowBatches(int64_t all, Ints listed, int64_t size, Split split)
      : rows_(listed.empty() ? all : std::ssize(listed)),
        size_(std::min(size, rows_)),
        split_(split),
        listed_(std::move(listed)) {
    require(all > 0, "the data has no rows");
  }

  int64_t rows() const override { return rows_; }
  int64_t count() const override {
    const bool joins = rows_ % size_ < split_.leastRows && size_ >= split_.leastRows;
    return joins ? rows_ / size_ : ceilDiv(rows_, size_);
  }

  void begin(const Pass& pass) override {
    pass_ = pass;
    batch_ = pass.first;
    order_ = listed_.empty() ? sequence(0, rows_) : listed_;
    if (pass.shuffle) shuffle(order_, pass.seed.value_or(0));
  }

 protected:
  /// Only a few batches trade rows, so that each epoch has other batches. Then those are shuffled.
  void groupRows(const Dataset& dataset) {
    constexpr int64_t kBatchesToTrade = 16;
    if ((!pass_.shuffle && !pass_.inAnyOrder) || dataset.length(order_[0]) == 0) return;
    groupByLength(dataset, order_, kBatchesToTrade * size_);
    if (!pass_.shuffle) return;
    Ints batches = sequence(0, rows_ / size_);
    shuffle(batches, seedFor(pass_.seed.value_or(0), -1));
    const Ints grouped = order_;
    for (auto next = order_.begin(); const int64_t batch : batches)
      next = std::copy_n(grouped.begin() + batch * size_, size_, next);
  }

  bool isInOrder() const { return !pass_.shuffle && listed_.empty(); }

  std::span<const int64_t> rowsOf(int64_t batch) const {
    const int64_t rows = batch + 1 < count() ? size_ : rows_ - batch * size_;
    return std::span(order_).subspan(batch * size_ + split_.begin(rows), split_.size(rows));
  }

  const int64_t rows_;
  const int64_t size_;
  Pass pass_;
  int64_t batch_ = 0;
  Feed feed_;

 private:
  Split split_;
  Ints listed_;
  Ints order_;
};

int64_t rowsIn(const Feed& data, const std::set<std::string>& withoutRows) {
  const auto hasRows = [&](const auto& entry) { return !withoutRows.contains(entry.first); };
  const auto first = std::ranges::find_if(data, hasRows);
  require(first != data.end(), "the data holds no arrays");
  for (const auto& entry : data) {
    const auto& [name, array] = entry;
    if (!hasRows(entry)) continue;
    require(!array.shape().empty(),
            "'{}' is a scalar, but data holds its rows along its first axis", name);
    require(array.shape()[0] == first->second.shape()[0], "'{}' has {} rows, but '{}' has {}", name,
            array.shape()[0], first->first, first->second.shape()[0]);
    require(array.shape()[0] > 0, "'{}' has no rows", name);
  }
  return first->second.shape()[0];
}

/// Rows in order are used where they lie, and shuffled ones are copied.
class ArrayBatches : public RowBatches {
 public:
  ArrayBatches(const Feed& data, const std::set<std::string>& withoutRows, Ints listed,
               int64_t size, Split split)
      : RowBatches(rowsIn(data, withoutRows), std::move(listed), size, split),
        data_(data),
        withoutRows_(withoutRows) {}

  uint64_t digest() const override {
    uint64_t sum = 0;
    for (const auto& [name, array] : data_) sum += data::digestOfArray(name, array);
    return sum;
  }

  const Feed* next() override {
    if (batch_ >= count()) return nullptr;
    const std::span<const int64_t> rows = rowsOf(batch_++);
    if (rows.empty()) return &(feed_ = {});
    for (const auto& [name, array] : data_) {
      if (withoutRows_.contains(name)) {
        feed_[name] = array;
        continue;
      }
      Ints shape = array.shape();
      const size_t width = array.nbytes() / std::exchange(shape[0], std::ssize(rows));
      const auto* all = static_cast<const std::byte*>(array.data());
      const std::byte* start = all + rows[0] * width;
      if (!isInOrder() && width > 0) {
        Tensor& buffer = buffers_[name];
        if (buffer.nbytes() < rows.size() * width) buffer = Tensor(array.dtype(), shape);
        auto* copy = static_cast<std::byte*>(buffer.mutable_data());
        start = copy;
        for (const int64_t row : rows) copy = std::copy_n(all + row * width, width, copy);
      }
      feed_[name] = TensorView(array.dtype(), start, std::move(shape));
    }
    return &feed_;
  }

 private:
  const Feed& data_;
  const std::set<std::string>& withoutRows_;
  Tensors buffers_;
};

/// Reads each batch on another thread while the one before it is in use.
class DatasetBatches : public RowBatches {
 public:
  DatasetBatches(const Dataset& dataset, Ints listed, int64_t size, Split split)
      : RowBatches(dataset.rows(), std::move(listed), size, split), dataset_(dataset) {}

  uint64_t digest() const override { return dataset_.digest(); }

  void begin(const Pass& pass) override {
    ahead_.drop();  // a read may still look at the old order
    RowBatches::begin(pass);
    groupRows(dataset_);
  }

  const Feed* next() override {
    if (batch_ >= count()) return nullptr;
    current_ = ahead_.hasBegun() ? ahead_.take() : read(batch_);
    if (++batch_ < count()) ahead_.begin([this, batch = batch_] { return read(batch); });
    feed_ = Feed(current_.begin(), current_.end());
    return &feed_;
  }

 private:
  Tensors read(int64_t batch) const {
    const auto seed = pass_.seed ? std::optional(seedFor(*pass_.seed, batch)) : std::nullopt;
    return rowsOf(batch).empty() ? Tensors() : dataset_.read(rowsOf(batch), seed);
  }

  const Dataset& dataset_;
  Tensors current_;
  ReadAhead ahead_;
};

class ListedBatches : public Batches {
 public:
  explicit ListedBatches(const std::vector<Feed>& feeds) : feeds_(feeds) {}

  int64_t count() const override { return std::ssize(feeds_); }
  uint64_t digest() const override {
    uint64_t sum = 0;
    for (const Feed& feed : feeds_) sum += digestOfBatch(feed);
    return sum;
  }
  void begin(const Pass& pass) override { batch_ = pass.first; }
  const Feed* next() override { return batch_ < count() ? &feeds_[batch_++] : nullptr; }

 private:
  const std::vector<Feed>& feeds_;
  int64_t batch_ = 0;
};

class LoadedBatches : public Batches {
 public:
  explicit LoadedBatches(Loader& loader) : loader_(loader), count_(loader.size().value_or(0)) {}

  int64_t count() const override { return count_; }
  bool isStored() const override { return loader_.is_stored(); }

  uint64_t digest() const override {
    if (!loader_.is_stored()) return count_;
    uint64_t sum = 0;
    loader_.rewind();
    while (const std::optional<Feed> feed = loader_.next()) sum += digestOfBatch(*feed);
    return sum;
  }

  void begin(const Pass& pass) override {
    if (!isPreview_ || pass.isPreview || pass.first < taken_ - std::ssize(previewed_)) {
      loader_.rewind();
      previewed_.clear();
      taken_ = 0;
      previewedBytes_ = 0;
      isOver_ = false;
    }
    isPreview_ = pass.isPreview;
    for (int64_t batch = taken_ - std::ssize(previewed_); batch < pass.first; ++batch) {
      require(next() != nullptr || pass.mayBeShort,
              "the run stopped after {} batches, but the data has {}", pass.first, batch);
    }
  }

  const Feed* next() override {
    if (!isPreview_ && !previewed_.empty()) {
      replayed_ = std::move(previewed_.front());
      previewed_.pop_front();
      return &feed_.emplace(replayed_.begin(), replayed_.end());
    }
    if (!isOver_) feed_ = loader_.next();
    isOver_ = isOver_ || !feed_;
    if (isOver_) return nullptr;
    ++taken_;
    if (isPreview_) keep(*feed_);
    return &*feed_;
  }

 private:
  /// Without the copies, a pass that needs these batches rewinds.
  void keep(const Feed& feed) {
    constexpr size_t kMostBytes = size_t{256} << 20;
    bool isOnHost = true;
    for (const auto& [name, array] : feed) {
      isOnHost &= array.gpu() < 0;
      previewedBytes_ += array.nbytes();
    }
    if (!isOnHost || previewedBytes_ > kMostBytes) return previewed_.clear();
    Tensors& copy = previewed_.emplace_back();
    for (const auto& [name, array] : feed) copy[name] = Tensor::copy_of(array);
  }

  Loader& loader_;
  int64_t count_;
  std::optional<Feed> feed_;
  bool isOver_ = false;
  int64_t taken_ = 0;  ///< from the loader, since it was rewound
  bool isPreview_ = false;
  std::deque<Tensors> previewed_;  ///< the last of those
  size_t previewedBytes_ = 0;
  Tensors replayed_;
};

/// Other batches, with their arrays under the names that they are fed as.
class SelectedBatches : public Batches {
 public:
  SelectedBatches(std::unique_ptr<Batches> given, const ReadData& read)
      : given_(std::move(given)), read_(read) {}

  int64_t rows() const override { return given_->rows(); }
  int64_t count() const override { return given_->count(); }
  uint64_t digest() const override { return given_->digest(); }
  bool isStored() const override { return given_->isStored(); }
  void begin(const Pass& pass) override { given_->begin(pass); }
  const Feed* next() override {
    const Feed* batch = given_->next();
    return batch == nullptr || batch->empty() ? batch : &(feed_ = read_.select(*batch));
  }

 private:
  std::unique_ptr<Batches> given_;
  const ReadData& read_;
  Feed feed_;
};

std::unique_ptr<Batches> batchesAsGiven(const ReadData& read, int64_t size, Split split,
                                        const Ints& rows) {
  const Data::Source& source = read.data.source();
  if (const auto* arrays = std::get_if<Feed>(&source))
    return std::make_unique<ArrayBatches>(*arrays, read.withoutRows, rows, size, split);
  if (const auto* feeds = std::get_if<std::vector<Feed>>(&source))
    return std::make_unique<ListedBatches>(*feeds);
  if (const auto* loader = std::get_if<std::shared_ptr<Loader>>(&source)) {
    require(*loader != nullptr, "the data is a null pointer");
    return std::make_unique<LoadedBatches>(**loader);
  }
  return std::make_unique<DatasetBatches>(*std::get<std::shared_ptr<const Dataset>>(source), rows,
                                          size, split);
}

}  // namespace

std::unique_ptr<Batches> batchesOf(const ReadData& read, int64_t size, Split split,
                                   const Ints& rows) {
  require(size >= 1, "batch_size must be at least 1, not {}", size);
  std::unique_ptr<Batches> given = batchesAsGiven(read, size, split, rows);
  return read.select ? std::make_unique<SelectedBatches>(std::move(given), read) : std::move(given);
}

void groupByLength(const Dataset& dataset, std::span<int64_t> rows, int64_t window) {
  for (; !rows.empty(); rows = rows.subspan(window)) {
    window = std::min<int64_t>(window, std::ssize(rows));
    std::ranges::stable_sort(rows.first(window), {},
                             [&](int64_t row) { return dataset.length(row); });
  }
}

Data detail::share_or_path(const std::string& text) {
  double share = 0;
  std::error_code ignored;
  const char* end = text.data() + text.size();
  const bool isNumber = !text.empty() && std::from_chars(text.data(), end, share).ptr == end;
  if (isNumber && !std::filesystem::exists(text, ignored)) return share;
  return std::filesystem::path(text);
}

int64_t detail::held_out_rows(int64_t rows, double share) {
  require(share > 0 && share < 1, "a share of the rows to validate on lies between 0 and 1, not {}",
          share);
  require(rows > 0, "ready batches cannot be cut, so give validation data of its own, not a share");
  require(rows > 1, "one row is too few to hold some out for validation");
  return std::clamp<int64_t>(std::llround(share * static_cast<double>(rows)), 1, rows - 1);
}

std::array<Ints, 2> holdOut(int64_t rows, double share, uint64_t seed) {
  const int64_t held = detail::held_out_rows(rows, share);
  Ints order = sequence(0, rows);
  shuffle(order, seed);
  return {Ints(order.begin() + held, order.end()), Ints(order.begin(), order.begin() + held)};
}

std::string whyNotByRows(const onnx::File& file) {
  for (const TensorInfo& input : file.inputs()) {
    if (const std::optional<std::string> cause = whyFirstAxisIsNoBatch(file, input)) {
      return fmt::format(
          "the data would be cut or shuffled along its first axis, which for input '{}' is not its "
          "batch: {}; pass a list of ready batches, or export the model with the batch first",
          input.name, *cause);
    }
  }
  return "";
}

uint64_t digestOfBatch(const Feed& batch) {
  const int64_t rows = rowsOf(batch);
  const bool hasRows = std::ranges::all_of(batch, [&](const auto& entry) {
    const TensorView& array = entry.second;
    return array.kind() == TensorView::Kind::tensor && array.gpu() < 0 && !array.shape().empty() &&
           array.shape()[0] == rows;
  });
  std::vector<Digest> digests(hasRows ? rows : 1);
  for (const auto& [name, array] : batch) {
    if (!hasRows) digests[0].text(name).tensor(array);
    for (int64_t row = 0; hasRows && row < rows; ++row) {
      const size_t width = array.nbytes() / rows;
      const std::byte* start = static_cast<const std::byte*>(array.data()) + row * width;
      if (array.dtype() == DType::string) {
        digests[row].text(name).tensor({DType::string, start, {array.size() / rows}});
      } else {
        digests[row].text(name).bytes({start, width});
      }
    }
  }
  uint64_t sum = 0;
  for (const Digest& digest : digests) sum += digest.value();
  return sum;
}

// The output function of SplitMix64.
uint64_t seedFor(uint64_t seed, int64_t index) {
  uint64_t z = seed + 0x9E3779B97F4A7C15 * static_cast<uint64_t>(index + 1);
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

}  // namespace regrad
