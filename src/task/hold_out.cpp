#include <cmath>
#include <random>

#include "base/error.hpp"
#include "base/ints.hpp"
#include "regrad/task.hpp"

namespace regrad {
namespace {

/// Some of the rows of another dataset.
class Subset : public Dataset {
 public:
  Subset(std::shared_ptr<const Dataset> whole, std::vector<int64_t> rows)
      : whole_(std::move(whole)), rows_(std::move(rows)) {}

  int64_t rows() const override { return std::ssize(rows_); }
  uint64_t digest() const override { return whole_->digest(); }
  Tensors read(std::span<const int64_t> rows, std::optional<uint64_t> seed) const override {
    std::vector<int64_t> inWhole(rows.size());
    std::ranges::transform(rows, inWhole.begin(), [&](int64_t row) { return rows_.at(row); });
    return whole_->read(inWhole, seed);
  }

 private:
  std::shared_ptr<const Dataset> whole_;
  std::vector<int64_t> rows_;
};

}  // namespace

std::array<std::shared_ptr<const Dataset>, 2> detail::hold_out(
    const std::shared_ptr<const Dataset>& data, double share, uint64_t seed) {
  Ints rows = sequence(0, data->rows());
  require(rows.size() > 1, "one row is too few to hold some out for validation");
  std::mt19937_64 random(seed);  // std::shuffle would give another order with each library
  for (size_t left = rows.size(); left > 1; --left)
    std::swap(rows[left - 1], rows[random() % left]);
  const int64_t held = std::clamp<int64_t>(std::llround(share * static_cast<double>(rows.size())),
                                           1, std::ssize(rows) - 1);
  return {std::make_shared<Subset>(data, Ints(rows.begin() + held, rows.end())),
          std::make_shared<Subset>(data, Ints(rows.begin(), rows.begin() + held))};
}

}  // namespace regrad
