#include "data/kept_columns.hpp"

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
  for (const size_t position : positions_) cells_.add(asBytes(record.cell(position)));
}

KeptRows KeptColumns::finish() { return keptCells(names_, cells_.finish()); }

KeptRows keptCells(std::vector<std::string> names, Pieces cells) {
  return [names = std::move(names), cells = std::move(cells)](std::span<const int64_t> rows) {
    Tensors columns;
    for (int64_t column = 0; column < std::ssize(names); ++column) {
      std::vector<std::string> texts;
      for (const int64_t row : rows)
        texts.emplace_back(asText(cells[row * std::ssize(names) + column]));
      columns[names[column]] = Tensor::strings(texts, {std::ssize(rows)});
    }
    return columns;
  };
}

}  // namespace regrad::data
