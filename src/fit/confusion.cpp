#include "fit/confusion.hpp"

#include <algorithm>
#include <cmath>

#include "fit/svg.hpp"

namespace regrad {

void plotConfusion(const MetricSums::Confusion& confusion, const std::vector<std::string>& classes,
                   const std::filesystem::path& path) {
  struct Line {
    double place = 0, total = 0;
    std::string name{};
  };
  const auto spelled = [](double weight) {
    return weight == std::floor(weight) ? fmt::format("{:.0f}", weight)
                                        : fmt::format("{:.4g}", weight);
  };
  std::map<int64_t, Line> lines;
  size_t digits = 3, letters = 1;
  for (const auto& [cell, weight] : confusion) {
    lines[cell.first].total += weight;
    lines.try_emplace(cell.second);
    digits = std::max(digits, spelled(weight).size());
  }
  for (double place = 0; auto& [index, line] : lines) {
    line.place = place++;
    line.name = index < std::ssize(classes) ? classes[index] : std::to_string(index);
    letters = std::max(letters, line.name.size());
  }

  constexpr double kLetter = 8, kTitle = 30, kGap = 8;
  const double side = kLetter * static_cast<double>(digits) + 2 * kGap;
  const double start = kTitle + kLetter * static_cast<double>(letters) + kGap;
  const double size = side * static_cast<double>(lines.size());
  const auto middle = [&](const Line& line) { return start + (line.place + 0.5) * side; };
  std::string svg = svgText(start + size / 2, 18, "middle", "predicted") +
                    svgText(18, start + size / 2, "middle", "true", "#333", -90);
  for (const auto& [index, line] : lines) {
    svg += svgText(start - kGap, middle(line) + 4, "end", line.name);
    svg += svgText(middle(line) + 4, start - kGap, "start", line.name, "#333", -90);
  }
  const auto square = [&](double x, double y, double length, std::string_view style) {
    svg += fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" {}/>)", x, y, length, length,
                       style);
  };
  for (const auto& [cell, weight] : confusion) {
    const Line &row = lines.at(cell.first), &column = lines.at(cell.second);
    const double darkness = 0.06 + 0.94 * weight / row.total;
    square(start + column.place * side, start + row.place * side, side,
           fmt::format(R"(fill="#1f62a8" fill-opacity="{:.2f}")", darkness));
    svg += svgText(middle(column), middle(row) + 4, "middle", spelled(weight),
                   darkness > 0.6 ? "white" : "#333");
  }
  square(start, start, size, R"(fill="none" stroke="#bbb")");
  const int64_t whole = std::llround(start + size + kTitle);
  writeSvg(path, whole, whole, svg);
}

}  // namespace regrad
