#include "fit/svg.hpp"

#include "base/file.hpp"
#include "data/images/listing.hpp"
#include "data/text.hpp"

namespace regrad {
namespace {

/// XML has no way to write control characters, or bytes that are not UTF-8.
std::string escapedForXml(std::string_view words) {
  std::string text;
  for (size_t valid = 0; !words.empty(); words.remove_prefix(1)) {
    if (valid == 0) valid = data::validUtf8(words);
    const char c = words[0];
    if (valid == 0 || static_cast<unsigned char>(c) < ' ') {
      text += '?';
    } else {
      text += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
    }
    if (valid > 0) --valid;
  }
  return text;
}

}  // namespace

std::string svgText(double x, double y, std::string_view anchor, std::string_view words,
                    std::string_view colour, int degrees) {
  const std::string turn =
      degrees == 0 ? "" : fmt::format(R"~( transform="rotate({} {:.1f} {:.1f})")~", degrees, x, y);
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}"{}>{}</text>)"
                     "\n",
                     x, y, anchor, colour, turn, escapedForXml(words));
}

void requireSvgWritable(const std::filesystem::path& path) {
  require(!data::isNamedAsImage(path) && data::folded(path.extension().string()) != ".pdf",
          "cannot write '{}': a plot is an SVG file, so end its name in .svg", path.string());
  const FileWriter probe(path);
}

void writeSvg(const std::filesystem::path& path, int64_t width, int64_t height,
              std::string_view elements) {
  FileWriter writer(path);
  writer.write(data::asBytes(fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{}</svg>
)",
      width, height, elements)));
  writer.commit();
}

}  // namespace regrad
