#include "borrowed_data.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

namespace regrad::python {
namespace {

/// Batches from a Python function that returns an iterator of feeds.
class PythonLoader : public Loader {
 public:
  PythonLoader(nb::callable start, std::optional<int64_t> size, bool is_stored)
      : start_(std::move(start)), size_(size), is_stored_(is_stored) {}

  void rewind() override {
    const nb::gil_scoped_acquire acquire;
    iterator_ = start_();
  }

  std::optional<Feed> next() override {
    const nb::gil_scoped_acquire acquire;
    const nb::object feed = nb::module_::import_("builtins").attr("next")(iterator_, nb::none());
    if (feed.is_none()) return std::nullopt;
    return batch_.emplace(nb::cast<nb::dict>(feed)).feed();
  }

  std::optional<int64_t> size() const override { return size_; }
  bool is_stored() const override { return is_stored_; }

 private:
  nb::callable start_;
  std::optional<int64_t> size_;
  bool is_stored_;
  nb::object iterator_;
  std::optional<BorrowedFeed> batch_;
};

}  // namespace

Data BorrowedData::borrow(nb::handle source) {
  if (nb::isinstance<nb::dict>(source)) return rows_.emplace(nb::borrow<nb::dict>(source)).feed();
  if (nb::isinstance<nb::str>(source)) return std::filesystem::path(nb::cast<std::string>(source));
  if (nb::isinstance<nb::float_>(source)) return nb::cast<double>(source);
  if (nb::isinstance<DataFrame>(source)) return nb::cast<const DataFrame&>(source);
  if (nb::isinstance<nb::list>(source)) {
    std::vector<DataFile> files;
    for (const nb::handle path : source) files.push_back({nb::cast<std::string>(path)});
    return files;
  }
  if (!nb::isinstance<nb::tuple>(source)) return nb::cast<std::shared_ptr<Dataset>>(source);
  const auto [start, size, is_stored] =
      nb::cast<std::tuple<nb::callable, std::optional<int64_t>, bool>>(source);
  return std::make_shared<PythonLoader>(start, size, is_stored);
}

}  // namespace regrad::python
