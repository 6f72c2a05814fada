#include "data/images/names.hpp"

#include <algorithm>

#include "data/text.hpp"

namespace regrad::data {
namespace {

using Split = FolderName::Split;
using Role = FolderName::Role;

/// A word comes before those that it contains.
constexpr std::pair<std::string_view, Split> kSplitWords[] = {
    {"training", Split::training},     {"train", Split::training},
    {"testing", Split::test},          {"test", Split::test},
    {"validation", Split::validation}, {"validating", Split::validation},
    {"validate", Split::validation},   {"valid", Split::validation},
    {"evaluation", Split::validation}, {"eval", Split::validation},
    {"val", Split::validation},        {"development", Split::validation},
    {"dev", Split::validation},        {"holdout", Split::test},
    {"heldout", Split::test}};

constexpr std::string_view kImageWords[] = {"image", "img", "photo", "picture", "frame",
                                            "input", "rgb", "sat",   "original"};
constexpr std::string_view kMaskWords[] = {
    "mask",   "annotation", "annot",       "anno",         "ann", "label",
    "gt",     "target",     "groundtruth", "segmentation", "seg", "segmentationclass",
    "trimap", "l"};

bool isLetter(char c) { return (c >= 'a' && c <= 'z') || static_cast<unsigned char>(c) >= 0x80; }
bool isNumeral(char c) { return c >= '0' && c <= '9'; }

Role roleOf(std::string_view word) {
  if (word.ends_with('s') && !word.ends_with("ss")) word.remove_suffix(1);
  if (std::ranges::count(kImageWords, word) > 0) return Role::images;
  return std::ranges::count(kMaskWords, word) > 0 ? Role::masks : Role::none;
}

bool eraseWord(std::string& text, std::string_view word) {
  const size_t at = text.rfind(word);
  if (at != std::string::npos) text.erase(at, word.size());
  return at != std::string::npos;
}

}  // namespace

FolderName::FolderName(const std::string& name) : rest(folded(name)) {
  std::erase_if(rest, [](char c) { return !isLetter(c); });
  for (const auto& [word, meaning] : kSplitWords) {
    if (split == Split::none && eraseWord(rest, word)) split = meaning;
  }
  for (const std::string_view filler : {"data", "set", "split", "dir"}) eraseWord(rest, filler);
  if (rest.size() > 1) role = roleOf(rest);
  if (role != Role::none) rest.clear();
  // These need no other evidence, and so may end a longer name, as in "JPEGImages".
  for (const std::string_view word : {"images", "masks", "groundtruth"}) {
    if (role == Role::none && rest.ends_with(word) && eraseWord(rest, word)) role = roleOf(word);
  }
}

std::string stemWithoutRole(const std::string& stem) {
  const std::string text = folded(stem);
  std::string key;
  for (auto at = text.begin(); at != text.end();) {
    const auto end = std::find_if_not(at, text.end(), isLetter(*at) ? isLetter : isNumeral);
    const std::string word(at, end);
    if (!word.empty() && roleOf(word) == Role::none) key += word + ' ';
    at = std::max(end, at + 1);
  }
  return key;
}

}  // namespace regrad::data
