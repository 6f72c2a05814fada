#pragma once

#include <filesystem>
#include <string>

namespace regrad {

/// A text element, turned by `degrees` about its anchor. Any words stay text.
std::string svgText(double x, double y, std::string_view anchor, std::string_view words,
                    std::string_view colour = "#333", int degrees = 0);

/// Throws now if `writeSvg` would, or if the name is that of another kind of picture.
void requireSvgWritable(const std::filesystem::path& path);
void writeSvg(const std::filesystem::path& path, int64_t width, int64_t height,
              std::string_view elements);

}  // namespace regrad
