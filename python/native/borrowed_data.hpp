#pragma once

#include <optional>

#include "binding.hpp"
#include "regrad/fit.hpp"
#include "text.hpp"

namespace regrad::python {

/// Data, with the Python objects that it points into. Make and destroy it under the GIL.
class BorrowedData {
 public:
  /// From a feed, a path, a list of paths, a DataFrame, a Dataset or a share; or from a function
  /// that starts a pass over feeds, with their count and whether they are stored.
  explicit BorrowedData(nb::handle source)
      : data_(borrow(source).source(), {.text = {.open_tokenizer = openTokenizer}}) {}
  const Data& data() const { return data_; }

 private:
  Data borrow(nb::handle source);

  std::optional<BorrowedFeed> rows_;
  Data data_;
};

}  // namespace regrad::python
