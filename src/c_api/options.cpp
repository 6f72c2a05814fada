#include "c_api/options.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "c_api/boundary.hpp"

namespace regrad::c_api {
namespace {

template <class Number>
void parseNumber(const std::string& name, const std::string& text, Number& target) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, target);
  const char* whole = std::is_signed_v<Number> ? "an integer" : "an integer of at least 0";
  require(error == std::errc() && stop == end, "the option '{}' must be {}, not '{}'", name,
          std::is_integral_v<Number> ? whole : "a number", text);
}

}  // namespace

Options::Options(const regrad_option* options, size_t count) {
  for (const regrad_option& option : listOf(options, count, "options")) {
    require(option.name != nullptr, "an option's name is NULL");
    require(option.value != nullptr, "the value of the option '{}' is NULL", option.name);
    unread_.emplace_back(option.name, option.value);
  }
}

bool Options::has(const std::string& name) const {
  return std::ranges::any_of(unread_, [&](const auto& option) { return option.first == name; });
}

Options::Texts Options::take(const std::string& name, std::optional<size_t> count) {
  known_.push_back(name);
  Texts texts;
  for (const auto& [given, text] : unread_) {
    if (given == name) texts.push_back(text);
  }
  std::erase_if(unread_, [&](const auto& option) { return option.first == name; });
  if (count && !texts.empty() && texts.size() != *count) {
    fail("the option '{}' takes {} {}, but has {}", name, *count, *count == 1 ? "value" : "values",
         texts.size());
  }
  return texts;
}

size_t Options::choice(const std::string& name, const std::vector<std::string>& choices) {
  std::string text = choices[0];
  read(name, text);
  const auto found = std::ranges::find(choices, text);
  if (found != choices.end()) return found - choices.begin();
  fail("the option '{}' must be one of {}, not '{}'{}", name, quotedList(choices), text,
       didYouMean(text, choices));
}

std::vector<Options> Options::groups(const std::string& name) {
  known_.push_back(name);
  std::vector<Options> found;
  for (const auto& option : std::exchange(unread_, {})) {
    if (option.first == name) found.emplace_back(nullptr, 0);
    const bool belongs = option.first == name || option.first.starts_with(name + ".");
    require(!belongs || !found.empty(), "the option '{}' must come after '{}'", option.first, name);
    (belongs ? found.back().unread_ : unread_).push_back(option);
  }
  return found;
}

void Options::finish() const {
  if (unread_.empty()) return;
  const std::string& name = unread_[0].first;
  // Within a family, such as "optimizer.", the shared start would make any two names look alike.
  const std::string family = name.substr(0, name.find('.') + 1);
  std::vector<std::string> members;
  for (const std::string& known : known_) {
    if (known.starts_with(family)) members.push_back(known.substr(family.size()));
  }
  const std::string suggestion =
      members.empty() ? didYouMean(name, known_) : didYouMean(name.substr(family.size()), members);
  if (!suggestion.empty()) fail("there is no option '{}' here{}", name, suggestion);
  const std::vector<std::string>& offered = members.empty() ? known_ : members;
  fail("there is no option '{}' here; those are {}", name, quotedList(offered, offered.size()));
}

void Options::parse(const std::string& name, const std::string& text, bool& target) {
  require(text == "true" || text == "false", "the option '{}' must be 'true' or 'false', not '{}'",
          name, text);
  target = text == "true";
}

void Options::parse(const std::string& name, const std::string& text, char& target) {
  require(text.size() == 1, "the option '{}' must be one character, not '{}'", name, text);
  target = text[0];
}

void Options::parse(const std::string& name, const std::string& text, int& target) {
  parseNumber(name, text, target);
}

void Options::parse(const std::string& name, const std::string& text, int64_t& target) {
  parseNumber(name, text, target);
}

void Options::parse(const std::string& name, const std::string& text, unsigned long& target) {
  parseNumber(name, text, target);
}

void Options::parse(const std::string& name, const std::string& text, unsigned long long& target) {
  parseNumber(name, text, target);
}

void Options::parse(const std::string& name, const std::string& text, double& target) {
  parseNumber(name, text, target);
}

void Options::parse(const std::string& name, const std::string& text, LearningRate& target) {
  double rate = 0;
  parseNumber(name, text, rate);
  target = rate;
}

}  // namespace regrad::c_api
