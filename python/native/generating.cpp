#include "regrad/generator.hpp"
#include "sessions.hpp"

namespace regrad::python {

void bindGenerating(nb::module_& module) {
  using namespace nb::literals;
  using Integer = std::optional<int64_t>;
  using Real = std::optional<double>;
  nb::class_<GeneratorOptions>(module, "GeneratorOptions")
      .def(nb::init<std::optional<int>, std::string, Integer, int64_t, std::optional<std::string>,
                    std::optional<Model>, Integer, Patterns, bool>(),
           "threads"_a.none(), "device"_a, "context"_a.none(), "chunk"_a, "cache"_a.none(),
           "encoder"_a.none(), "start_token"_a.none(), "patterns"_a, "profile"_a);
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<int64_t, Real, Real, Integer, uint64_t, std::optional<Tokens>, Real>(),
           "max_tokens"_a, "temperature"_a.none(), "top_p"_a.none(), "top_k"_a.none(), "seed"_a,
           "stop"_a.none(), "repetition_penalty"_a.none());
  nb::class_<GeneratorStats>(module, "GeneratorStats")
      .def_ro("tokens", &GeneratorStats::tokens)
      .def_ro("plans", &GeneratorStats::plans)
      .def_ro("cache_bytes", &GeneratorStats::cache_bytes)
      .def_ro("in_place", &GeneratorStats::in_place);
  nb::class_<TokenStream>(module, "TokenStream").def("next", &TokenStream::next, WithoutGil());
  nb::class_<Generator>(module, "Generator")
      .def(nb::init<const Model&, const GeneratorOptions&>(), WithoutGil())
      .def(nb::init<const std::string&, const GeneratorOptions&>(), WithoutGil())
      .def("stream", &Generator::stream, WithoutGil())
      .def("logits",
           [](Generator& generator, const Tokens& prompt, const Tokens& reply) {
             return toArray(withoutGil([&] { return generator.logits(prompt, reply); }));
           })
      .def("context", &Generator::context)
      .def("has_encoder", &Generator::has_encoder)
      .def("folder",
           [](const Generator& generator) { return generator.folder().value_or("").string(); })
      .def("stats", &Generator::stats, WithoutGil())
      .def("report", &Generator::report, WithoutGil())
      .def("take_warnings", &Generator::take_warnings, WithoutGil());
}

}  // namespace regrad::python
