#include <map>

#include "onnx/lower/lowerings/vocabulary.hpp"

namespace regrad::onnx {
namespace {

/// Counts the n-grams of a pool in rows of words, each known by its position in the pool.
class Counter {
 public:
  Counter(const OnnxNode& node, const Ints& pool)
      : shortest_(node.integer("min_gram_length")),
        longest_(node.integer("max_gram_length")),
        mostSkips_(node.integer("max_skip_count")) {
    require(shortest_ > 0 && longest_ >= shortest_ && mostSkips_ >= 0,
            "it cannot count n-grams of {} to {} words with {} skips", shortest_, longest_,
            mostSkips_);
    const Ints columns = node.ints("ngram_indexes");
    require(
        !columns.empty() && std::ranges::min(columns) >= 0 && std::ranges::max(columns) < INT32_MAX,
        "ngram_indexes must list columns of the result");
    width_ = std::ranges::max(columns) + 1;

    Ints starts = node.ints("ngram_counts");
    starts.push_back(std::ssize(pool));
    require(starts[0] >= 0 && std::ranges::is_sorted(starts), "ngram_counts do not fit the pool");
    auto column = columns.begin();
    for (int64_t n = 1; n < std::ssize(starts); ++n) {
      require((starts[n] - starts[n - 1]) % n == 0, "the pool's {}-grams are incomplete", n);
      for (int64_t at = starts[n - 1]; at < starts[n]; at += n) {
        require(column != columns.end(), "the pool has more n-grams than ngram_indexes has");
        columns_[Ints(pool.begin() + at, pool.begin() + at + n)] = *column++;
      }
    }
  }

  int64_t width() const { return width_; }

  Tensor count(const Tensor& words) const {
    const int64_t rows = words.shape()[0], length = words.shape()[1];
    Tensor counts = Tensor::zeros(DType::float32, {rows, width_});
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t first = 0; first < length; ++first) {
        countFrom(words.values<int64_t>().subspan(row * length + first, length - first),
                  counts.mutable_values<float>().subspan(row * width_));
      }
    }
    return counts;
  }

 private:
  /// Those that begin with the first of `words`. A single word counts once, whatever is skipped.
  void countFrom(std::span<const int64_t> words, std::span<float> counts) const {
    Ints gram;
    for (int64_t skips = 0; skips <= mostSkips_ && skips < std::ssize(words); ++skips) {
      gram.clear();
      for (size_t at = 0; at < words.size() && words[at] >= 0 && std::ssize(gram) < longest_;
           at += skips + 1) {
        gram.push_back(words[at]);
        if (std::ssize(gram) < shortest_ || (gram.size() == 1 && skips > 0)) continue;
        if (const auto found = columns_.find(gram); found != columns_.end())
          ++counts[found->second];
      }
    }
  }

  int64_t shortest_, longest_, mostSkips_, width_;
  std::map<Ints, int64_t> columns_;
};

Value tfIdfVectorizer(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 1, 2);
  const Tensor pool = x.dtype() == DType::string ? listOf(node.texts("pool_strings"))
                                                 : listOf(node.ints("pool_int64s"));
  require(pool.size() > 0, "it has no pool of n-grams for an input of {}", dtype_name(x.dtype()));
  const auto counter =
      std::make_shared<const Counter>(node, intsOf(positionsIn(pool, node.graph().constant(pool))));
  const Value words = positionsIn(pool, withRank(x, 2));
  Value counts =
      hostCall("TfIdfVectorizer", {words}, {{DType::float32, {words.dim(0), counter->width()}}},
               [counter](const std::vector<Tensor>& operands) {
                 return std::vector{counter->count(operands[0])};
               })[0];
  const int mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == 1) counts = minimum(counts, 1);
  if (mode != 0 && node.has("weights")) {
    const Value columns = node.graph().constant(listOf(node.ints("ngram_indexes")));
    const Value weights = expectShape(node.graph().constant(listOf(node.reals("weights"))),
                                      columns.shape(), "'weights'");
    const Value ones = full(node.graph(), {counter->width()}, 1, DType::float32);
    counts = counts * scatter(ones, columns, weights, 0, Combine::replace);
  }
  return x.rank() == 1 ? squeeze(counts, {0}) : counts;
}

constexpr Op kOps[] = {
    {"TfIdfVectorizer", 9, tfIdfVectorizer, "T | T: index string",
     "mode:string! min_gram_length:int! max_gram_length:int! max_skip_count:int! "
     "ngram_counts:ints! ngram_indexes:ints! pool_int64s:ints pool_strings:strings weights:floats"},
};

}  // namespace

OpTable ngramOps() { return kOps; }

}  // namespace regrad::onnx
