#include "data/cells.hpp"

#include <charconv>
#include <cmath>

#include "base/dtype.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

/// pandas writes 3.0 for 3 in a column that has a gap.
std::string categoryKey(std::string_view word) {
  std::string key = folded(word);
  if (key.ends_with(".0") && isNumber(key)) key.resize(key.size() - 2);
  return key;
}

template <class Integer>
std::optional<uint64_t> bitsOfDigits(const std::string& digits) {
  Integer value = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return result.ec == std::errc() ? std::optional(static_cast<uint64_t>(value)) : std::nullopt;
}

}  // namespace

NumberReader::NumberReader(const Layout& layout, std::optional<char> decimal)
    : layout_(layout), decimal_(decimal) {
  require(decimal.value_or('.') == '.' || decimal == ',', "decimal must be '.' or ','");
}

double NumberReader::real(std::string_view cell) {
  if (!decimal_ && cell.find_first_of(".,") != std::string_view::npos && isNumber(cell)) {
    decimal_ = findMark(cell);
  }
  const std::optional<double> number = parseNumber(cell, decimal_.value_or('.'));
  if (number) return *number;
  require(!isNumber(cell), "'{}' does not have the table's decimal mark, '{}'", cell,
          decimal_.value_or('.'));
  fail("'{}' is not a number", cell);
}

std::optional<uint64_t> NumberReader::whole(std::string_view cell, double rounded,
                                            DType dtype) const {
  const int bits = dtype == DType::boolean ? 1 : bitsOf(dtype);
  if (std::abs(rounded) < 0x1p53) {
    const double end = std::ldexp(1.0, isSigned(dtype) ? bits - 1 : bits);
    if (rounded >= end || rounded < (isSigned(dtype) ? -end : 0)) return std::nullopt;
    return static_cast<uint64_t>(static_cast<int64_t>(rounded));
  }
  const std::optional<std::string> digits = parseDigits(cell, decimal_.value_or('.'));
  if (!digits || bits < 64) return std::nullopt;
  return isSigned(dtype) ? bitsOfDigits<int64_t>(*digits) : bitsOfDigits<uint64_t>(*digits);
}

char NumberReader::findMark(std::string_view first) const {
  for (Records records = layout_.body; records.next();) {
    for (const std::string_view cell : records.cells()) {
      const bool point = parseNumber(cell, '.').has_value();
      if (point != parseNumber(cell, ',').has_value()) return point ? '.' : ',';
    }
  }
  // Semicolons separate cells where commas are decimal marks, and points group thousands.
  require(first.find(',') == std::string_view::npos && layout_.body.separator() != ';',
          "'{}' may have a decimal mark or a mark of thousands, and no other cell says which; "
          "give the decimal mark with decimal= or --decimal",
          first);
  return '.';
}

CategoryReader::CategoryReader(const FeatureInfo& feature) : feature_(feature) {
  for (const std::string& category : feature.categories) {
    if (!exact_.insert(category).second) continue;
    const auto [entry, is_new] = alike_.try_emplace(categoryKey(category), category);
    if (!is_new) entry->second.reset();
  }
}

std::string_view CategoryReader::word(std::string_view cell) {
  if (cell == feature_.missing || (!cell.empty() && exact_.contains(cell))) return cell;
  if (const auto found = alike_.find(categoryKey(cell)); !cell.empty() && found != alike_.end()) {
    require(found->second.has_value(), "'{}' may be any of several of the model's categories",
            cell);
    return *found->second;
  }
  if (feature_.missing && isMissing(cell)) return *feature_.missing;
  if (exact_.empty()) return cell;
  if (feature_.is_closed) {
    fail("'{}' is none of the model's categories, {}", cell, quotedList(feature_.categories));
  }
  if (unknown_.empty()) unknown_ = cell;
  return cell;
}

}  // namespace regrad::data
