#include <re2/re2.h>

#include "onnx/lower/lowerings/text/pieces.hpp"

namespace regrad::onnx {
namespace {

using Regex = std::shared_ptr<const RE2>;

re2::StringPiece pieceOf(std::string_view text) { return {text.data(), text.size()}; }

Regex compiled(std::string_view pattern, bool longest) {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(longest);
  auto regex = std::make_shared<const RE2>(pieceOf(pattern), options);
  if (!regex->ok()) {
    fail("'{}' is not a regular expression of RE2: {}", printable(pattern),
         printable(regex->error()));
  }
  return regex;
}

Value regexFullMatch(const OnnxNode& node) {
  const Value x = node.input(0);
  const auto match =
      [regex = compiled(node.text("pattern"), false)](const std::vector<Tensor>& operands) {
        Tensor matches(DType::boolean, operands[0].shape());
        std::ranges::transform(
            operands[0].values<std::string_view>(), matches.mutable_values<bool>().begin(),
            [&](std::string_view text) { return RE2::FullMatch(pieceOf(text), *regex); });
        return std::vector{matches};
      };
  return hostCall("RegexFullMatch", {x}, {{DType::boolean, {x.shape().begin(), x.shape().end()}}},
                  match)[0];
}

bool startsCharacter(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) != 0x80; }

/// Appends the matches in `text` that are not empty, or else what lies between them.
void appendPieces(const RE2& regex, std::string_view text, bool between, Pieces& pieces) {
  size_t rest = 0;
  re2::StringPiece match;
  for (size_t from = 0; from < text.size();) {
    if (!regex.Match(pieceOf(text), from, text.size(), RE2::UNANCHORED, &match, 1)) break;
    const size_t start = match.data() - text.data();
    from = start + std::max<size_t>(match.size(), 1);
    if (match.empty()) continue;
    pieces.push_back(between ? text.substr(rest, start - rest) : text.substr(start, match.size()));
    rest = from;
  }
  if (between) pieces.push_back(text.substr(rest));
}

/// What scikit-learn's text vectorisers are exported with. A token is a match of "tokenexp", or
/// what the separators leave, or where the only separator is empty, a character.
Value tokenizer(const OnnxNode& node) {
  Names patterns = node.texts("separators");
  require(patterns.empty() == node.has("tokenexp"), "it needs one of 'separators' and 'tokenexp'");
  const bool between = !patterns.empty() && patterns != Names{""};
  if (!between) patterns = {patterns.empty() ? std::string(node.text("tokenexp")) : "(?s)."};
  std::vector<Regex> regexes;
  for (const std::string& pattern : patterns) regexes.push_back(compiled(pattern, true));

  const auto cut = [regexes, between, least = node.integer("mincharnum"),
                    marks = node.flag("mark")](std::string_view text) {
    Pieces tokens = {text};
    for (const Regex& regex : regexes) {
      for (const std::string_view part : std::exchange(tokens, {})) {
        appendPieces(*regex, part, between, tokens);
      }
    }
    std::erase_if(tokens, [&](std::string_view token) {
      return std::ranges::count_if(token, startsCharacter) < least;
    });
    if (marks) {
      tokens.insert(tokens.begin(), "\x02");
      tokens.emplace_back("\x03");
    }
    return tokens;
  };
  return cutStrings("Tokenizer", node.input(0), std::string(node.text("pad_value")), cut)[0];
}

constexpr Op kOps[] = {
    {"RegexFullMatch", 20, regexFullMatch, "string", "pattern:string"},
    {"com.microsoft.Tokenizer", 1, tokenizer, "string",
     "mark:int! mincharnum:int! pad_value:string! separators:strings tokenexp:string"},
};

}  // namespace

OpTable regexOps() { return kOps; }

}  // namespace regrad::onnx
