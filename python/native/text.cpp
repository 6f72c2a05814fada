#include "text.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "regrad/sources.hpp"
#include "regrad/task.hpp"

namespace regrad::python {
namespace {

/// Over `regrad._tokenizer.Tokenizer`.
class PythonTokenizer : public Tokenizer {
 public:
  explicit PythonTokenizer(nb::object own) : own_(std::move(own)) {}
  PythonTokenizer(const PythonTokenizer&) = delete;
  PythonTokenizer& operator=(const PythonTokenizer&) = delete;
  ~PythonTokenizer() override {
    const nb::gil_scoped_acquire acquire;
    own_.reset();
  }

  Settings settings() const override {
    using Number = std::optional<int64_t>;
    return std::make_from_tuple<Settings>(
        call<std::tuple<Number, Number, Number, bool>>("settings"));
  }
  Encoded encode(const std::vector<std::string>& texts,
                 std::optional<int64_t> max_length) override {
    return std::make_from_tuple<Encoded>(call<Marked>("encode", texts, max_length));
  }
  Tokens encode_bare(const std::string& text) override { return call<Tokens>("encode_bare", text); }
  std::vector<Encoded> encode_chat(const std::string& chat, int64_t first) override {
    std::vector<Encoded> all;
    for (auto& [ids, marks] : call<std::vector<Marked>>("encode_chat", chat, first))
      all.push_back({std::move(ids), std::move(marks)});
    return all;
  }
  Tokens encode_prompt(const std::string& chat) override {
    return call<Tokens>("encode_prompt", chat);
  }
  std::string decode(const Tokens& ids) override { return call<std::string>("decode", ids); }

 private:
  using Marked = std::pair<Tokens, std::vector<bool>>;

  template <class Result>
  Result call(const char* method, const auto&... arguments) const {
    return callingPython([&] { return nb::cast<Result>(own_.attr(method)(arguments...)); });
  }

  nb::object own_;
};

}  // namespace

std::shared_ptr<Tokenizer> openTokenizer(const std::filesystem::path& folder, bool raw) {
  return callingPython([&] {
    return std::make_shared<PythonTokenizer>(
        nb::module_::import_("regrad._tokenizer").attr("Tokenizer")(folder.string(), raw));
  });
}

void bindSources(nb::module_& module) {
  module.def("takes_tokens", &detail::takes_tokens);
  module.def("settings_files", &detail::settings_files);
  module.def("note_on_source",
             [](const std::string& path) { return detail::note_on_source(path); });
  module.def(
      "choose_in_source", [](const std::string& folder, const std::vector<std::string>& files,
                             const std::string& wanted, const std::string& name) {
        const detail::SourceChoice choice = detail::choose_in_source(folder, files, wanted, name);
        return std::pair(choice.files, choice.note);
      });
}

}  // namespace regrad::python
