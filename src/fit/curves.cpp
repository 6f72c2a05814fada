#include "fit/curves.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "fit/svg.hpp"

namespace regrad {
namespace {

// A panel's size, and the box inside it that the curves fill.
constexpr int kWidth = 480, kHeight = 340, kLeft = 65, kRight = 460, kTop = 45, kBottom = 295;

struct Series {
  std::string label;
  std::string_view colour;
  std::vector<std::pair<double, double>> points{};  ///< step and value
  bool isMarked = true;
};

/// A range that holds some values, between multiples of a round step.
struct Scale {
  Scale(double least, double most, double finest) {
    const double rough = std::max({(most - least) / 5, std::abs(most) * 1e-4, finest});
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * power >= rough) step = multiple * power;
    }
    first = std::floor(least / step);
    ticks = std::max(static_cast<int>(std::ceil(most / step) - first), 1);
  }

  double tick(int i) const { return (first + i) * step; }
  double place(double value, int from, int to) const {
    return from + (value / step - first) / ticks * (to - from);
  }

  double step = 1;
  double first;
  int ticks;
};

std::string axes(const Scale& steps, const Scale& values) {
  std::string svg = svgText((kLeft + kRight) / 2.0, kBottom + 36, "middle", "step");
  for (int i = 0; i <= steps.ticks; ++i) {
    svg += svgText(steps.place(steps.tick(i), kLeft, kRight), kBottom + 18, "middle",
                   fmt::format("{:g}", steps.tick(i)));
  }
  for (int i = 0; i <= values.ticks; ++i) {
    const double y = values.place(values.tick(i), kBottom, kTop);
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)", kLeft, y, kRight);
    svg += svgText(kLeft - 8, y + 4, "end", fmt::format("{:g}", values.tick(i)));
  }
  return svg;
}

/// Empty where there is nothing to draw.
std::string panel(std::vector<Series> all, int64_t lastStep) {
  double least = HUGE_VAL, most = -HUGE_VAL;
  for (Series& series : all) {
    std::erase_if(series.points,
                  [](const auto& point) { return !(std::abs(point.second) < 1e300); });
    for (const auto& [step, value] : series.points) {
      least = std::min(least, value);
      most = std::max(most, value);
    }
  }
  std::erase_if(all, [](const Series& series) { return series.points.empty(); });
  if (all.empty()) return "";
  const Scale steps(0, static_cast<double>(lastStep), 1), values(least, most, 1e-12);
  std::string svg = axes(steps, values);
  for (int legend = kLeft; const Series& series : all) {
    std::string line;
    for (const auto& [step, value] : series.points) {
      const double x = steps.place(step, kLeft, kRight), y = values.place(value, kBottom, kTop);
      line += fmt::format("{:.1f},{:.1f} ", x, y);
      if (!series.isMarked) continue;
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5" fill="{}"/>)", x, y,
                         series.colour);
    }
    svg += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/>)",
                       line, series.colour);
    svg += svgText(legend, kTop - 18, "start", series.label, series.colour);
    legend += 120;
  }
  return svg;
}

/// A metric of each epoch, in training and in validation.
std::vector<Series> byEpoch(const RunRecord& record, const std::string& metric) {
  std::vector<Series> all = {{metric, "#1f62a8"}, {"val_" + metric, "#d9650b"}};
  constexpr size_t kMostPoints = 512;  // more than a panel is wide
  const size_t epochs = record.history.size(), points = std::min(epochs, kMostPoints);
  for (Series& series : all) {
    for (size_t point = 0; point < points; ++point) {
      const size_t epoch = point * (epochs - 1) / std::max<size_t>(points - 1, 1);
      const auto found = record.history[epoch].find(series.label);
      if (found == record.history[epoch].end()) continue;
      series.points.emplace_back(record.ends[epoch], found->second);
    }
  }
  return all;
}

Series byStep(const RunRecord& record) {
  Series series{.label = "loss of steps", .colour = "#8fb4d9", .isMarked = false};
  for (int64_t begin = 0; const double sum : record.curve) {
    const int64_t end = std::min(begin + record.stride(), record.steps);
    series.points.emplace_back(end, sum / (end - begin));
    begin = end;
  }
  return series;
}

}  // namespace

void plotCurves(const RunRecord& record, const std::filesystem::path& path) {
  std::vector<Series> losses = byEpoch(record, "loss");
  losses.insert(losses.begin(), byStep(record));
  std::set<std::string> others;
  for (const auto& [name, value] : record.history.empty() ? Metrics() : record.history.back())
    others.insert(name.starts_with("val_") ? name.substr(4) : name);
  others.erase("loss");
  std::string svg = panel(losses, record.steps);
  int64_t panels = 1;
  for (const std::string& metric : others) {
    const std::string own = panel(byEpoch(record, metric), record.steps);
    if (own.empty()) continue;
    svg += fmt::format("<g transform=\"translate({} {})\">\n{}</g>\n", panels % 2 * kWidth,
                       panels / 2 * kHeight, own);
    ++panels;
  }
  writeSvg(path, std::min<int64_t>(panels, 2) * kWidth, (panels + 1) / 2 * kHeight, svg);
}

}  // namespace regrad
