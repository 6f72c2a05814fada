#pragma once

#include <array>
#include <memory>
#include <vector>

#include "ir/node.hpp"

namespace regrad {

/// A T for each value of one graph, which is T{} until it is set. Entries never move. They are held
/// in pages, so that a few values of a large graph cost little.
template <class T>
class ValueMap {
 public:
  const T& of(Value value) const {
    const size_t number = value.number(), page = number / kPage;
    return page < pages_.size() && pages_[page] ? (*pages_[page])[number % kPage] : unset_;
  }

  T& operator[](Value value) {
    const size_t number = value.number(), page = number / kPage;
    if (page >= pages_.size()) pages_.resize(page + 1);
    if (!pages_[page]) pages_[page] = std::make_unique<Page>();
    return (*pages_[page])[number % kPage];
  }

 private:
  static constexpr size_t kPage = 256;
  using Page = std::array<T, kPage>;

  std::vector<std::unique_ptr<Page>> pages_;
  T unset_{};
};

}  // namespace regrad
