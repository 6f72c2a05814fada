#include <utf8proc.h>

#include <locale>
#include <unordered_set>

#include "onnx/lower/lowerings/text/pieces.hpp"

namespace regrad::onnx {
namespace {

Value stringConcat(const OnnxNode& node) { return joinStrings(node.input(0), node.input(1)); }

/// As Python's str.split: without a delimiter, at runs of white space.
Pieces splitAt(std::string_view text, std::string_view delimiter, int64_t most) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  Pieces pieces;
  while (true) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
      if (text.empty()) return pieces;
    }
    const size_t end = std::ssize(pieces) == most ? std::string_view::npos
                       : delimiter.empty()        ? text.find_first_of(kSpace)
                                                  : text.find(delimiter);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + delimiter.size());
  }
}

Values stringSplit(const OnnxNode& node) {
  const auto cut = [delimiter = std::string(node.text("delimiter")),
                    most = node.integer("maxsplit", -1)](std::string_view text) {
    return splitAt(text, delimiter, most);
  };
  return cutStrings("StringSplit", node.input(0), "", cut);
}

/// The named locale if the system has it, and else one with Unicode's own case mapping, if any.
std::optional<std::locale> localeNamed(const std::string& name) {
  for (const std::string& candidate : {name, std::string("C.UTF-8"), std::string("en_US.UTF-8")}) {
    // The classic locale knows only ASCII.
    if (candidate.empty() || candidate == "C" || candidate == "POSIX") continue;
    try {
      return std::locale(candidate);
    } catch (const std::runtime_error&) {
      continue;
    }
  }
  return std::nullopt;
}

enum class Case { unchanged, lower, upper };

std::string inCase(std::string_view text, Case wanted, const std::optional<std::locale>& locale) {
  if (wanted == Case::unchanged) return std::string(text);
  const auto cased = [&](int32_t letter) -> int32_t {
    if (!locale) return wanted == Case::lower ? utf8proc_tolower(letter) : utf8proc_toupper(letter);
    const auto& letters = std::use_facet<std::ctype<wchar_t>>(*locale);
    return wanted == Case::lower ? letters.tolower(letter) : letters.toupper(letter);
  };
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  std::string result;
  for (int64_t at = 0; at < std::ssize(text);) {
    int32_t letter = 0;
    at += utf8proc_iterate(bytes + at, std::ssize(text) - at, &letter);
    if (letter < 0) fail("'{}' is not UTF-8", printable(text));
    std::array<uint8_t, 4> encoded;
    result.append(encoded.begin(),
                  encoded.begin() + utf8proc_encode_char(cased(letter), encoded.data()));
  }
  return result;
}

class Normalizer {
 public:
  explicit Normalizer(const OnnxNode& node)
      : locale_(localeNamed(std::string(node.text("locale")))),
        result_{node.choice("case_change_action", {"NONE", "LOWER", "UPPER"})},
        compared_(node.flag("is_case_sensitive") ? Case::unchanged : Case::lower) {
    for (const std::string& word : node.texts("stopwords")) {
      stopWords_.insert(inCase(word, compared_, locale_));
    }
  }

  bool drops() const { return !stopWords_.empty(); }

  /// Where no word is left, the result is one empty string.
  std::vector<Tensor> operator()(const std::vector<Tensor>& operands) const {
    Names kept;
    for (const std::string_view word : operands[0].values<std::string_view>()) {
      if (drops() && stopWords_.contains(inCase(word, compared_, locale_))) continue;
      kept.push_back(inCase(word, result_, locale_));
    }
    if (kept.empty() && drops()) kept.emplace_back();
    return {listOf(kept)};
  }

 private:
  std::optional<std::locale> locale_;
  Case result_;
  Case compared_;
  std::unordered_set<std::string> stopWords_;
};

Value stringNormalizer(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 1, 2);
  const Normalizer normalizer(node);
  const Value words = x.rank() == 2 ? squeeze(x, {0}) : x;
  const std::optional<Dim> size = normalizer.drops() ? std::nullopt : std::optional(words.dim(0));
  const Value kept =
      hostCall("StringNormalizer", {words}, {{DType::string, {size}}}, normalizer)[0];
  return withRank(kept, x.rank());
}

constexpr Op kOps[] = {
    {"StringConcat", 20, stringConcat, "string string"},
    {"StringSplit", 20, stringSplit, "string -> 2", "delimiter:string maxsplit:int"},
    {"StringNormalizer", 10, stringNormalizer, "string",
     "case_change_action:string is_case_sensitive:int locale:string stopwords:strings"},
};

}  // namespace

Values cutStrings(const std::string& name, Value x, const std::string& filler,
                  std::function<Pieces(std::string_view)> cut) {
  const auto run = [filler, cut = std::move(cut)](const std::vector<Tensor>& operands) {
    std::vector<Pieces> rows;
    Ints counts;
    for (const std::string_view text : operands[0].values<std::string_view>()) {
      counts.push_back(std::ssize(rows.emplace_back(cut(text))));
    }
    const int64_t width = counts.empty() ? 0 : std::ranges::max(counts);
    Pieces table(rows.size() * width, filler);
    for (size_t i = 0; i < rows.size(); ++i) std::ranges::copy(rows[i], table.begin() + i * width);
    return std::vector{listOf(table).reshaped({std::ssize(rows), width}), listOf(counts)};
  };
  const Dim count = countOf(x.shape());
  const Values made = hostCall(
      name, {flattened(x)}, {{DType::string, {count, std::nullopt}}, {DType::int64, {count}}}, run);
  return {reshape(made[0], joined(x.shape(), {made[0].dim(1)})), reshape(made[1], x.shape())};
}

OpTable stringOps() { return kOps; }

}  // namespace regrad::onnx
