#include "data/kept_columns.hpp"

#include "base/element.hpp"

namespace regrad::data {

KeptColumns::KeptColumns(const Layout& layout, std::vector<std::string>& names) {
  if (names.empty()) return;
  const ColumnChooser chooser(layout);
  for (std::string& name : names) {
    const Column column = chooser.find(name);
    positions_.push_back(column.position);
    name = namesOf({column})[0];
  }
  names_ = names;
}

void KeptColumns::add(const Records& record) {
  for (const size_t position : positions_) {
    text_.append(asBytes(record.cell(position)));
    const uint64_t end = text_.size();
    ends_.append(std::as_bytes(std::span(&end, 1)));
  }
}

KeptRows KeptColumns::finish() {
  return [names = names_, text = text_.finish(),
          ends = ends_.finish()](std::span<const int64_t> rows) {
    const auto endOf = [&](int64_t cell) {
      return cell < 0 ? 0 : loadElement<uint64_t>(DType::uint64, ends.span.data(), cell);
    };
    Tensors columns;
    for (int64_t column = 0; column < std::ssize(names); ++column) {
      std::vector<std::string> cells;
      for (const int64_t row : rows) {
        const int64_t cell = row * std::ssize(names) + column;
        cells.emplace_back(asText(text.span.first(endOf(cell)).subspan(endOf(cell - 1))));
      }
      columns[names[column]] = Tensor::strings(cells, {std::ssize(rows)});
    }
    return columns;
  };
}

}  // namespace regrad::data
