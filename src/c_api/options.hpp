#pragma once

#include <array>
#include <concepts>
#include <optional>
#include <string>
#include <vector>

#include "regrad/regrad.h"
#include "regrad/schedules.hpp"

namespace regrad::c_api {

/// A caller's options. Each `read` takes those of one name, and sets its target if there are any.
class Options {
 public:
  Options(const regrad_option* options, size_t count);

  template <class T>
  void read(const std::string& name, T& target) {
    if (const Texts texts = take(name, 1); !texts.empty()) parse(name, texts[0], target);
  }
  template <class T>
  void read(const std::string& name, std::optional<T>& target) {
    if (has(name)) return read(name, target.emplace());
    known_.push_back(name);
  }
  template <class T>
  void read(const std::string& name, std::vector<T>& target) {
    for (const std::string& text : take(name)) parse(name, text, target.emplace_back());
  }
  template <class T, size_t N>
  void read(const std::string& name, std::array<T, N>& target) {
    const Texts texts = take(name, N);
    for (size_t i = 0; i < texts.size(); ++i) parse(name, texts[i], target[i]);
  }

  /// The position of the option's value among `choices`; by default, 0.
  size_t choice(const std::string& name, const std::vector<std::string>& choices);
  /// Takes each option `name`, together with the options "name.*" that follow it.
  std::vector<Options> groups(const std::string& name);
  bool has(const std::string& name) const;
  /// Throws if an option has not been read.
  void finish() const;

 private:
  using Texts = std::vector<std::string>;

  /// Throws unless there are none, or `count` where that is given.
  Texts take(const std::string& name, std::optional<size_t> count = {});

  static void parse(const std::string& name, const std::string& text, bool& target);
  static void parse(const std::string& name, const std::string& text, char& target);
  static void parse(const std::string& name, const std::string& text, int& target);
  static void parse(const std::string& name, const std::string& text, int64_t& target);
  // Which of these two is uint64_t, and which size_t, depends on the system.
  static void parse(const std::string& name, const std::string& text, unsigned long& target);
  static void parse(const std::string& name, const std::string& text, unsigned long long& target);
  static void parse(const std::string& name, const std::string& text, double& target);
  static void parse(const std::string& name, const std::string& text, LearningRate& target);
  template <std::constructible_from<std::string> Text>
  static void parse(const std::string& /*name*/, const std::string& text, Text& target) {
    target = text;
  }

  std::vector<std::pair<std::string, std::string>> unread_;
  std::vector<std::string> known_;  ///< to suggest for a mistyped name
};

}  // namespace regrad::c_api
