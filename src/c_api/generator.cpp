#include "regrad/generator.hpp"

#include "c_api/boundary.hpp"
#include "c_api/options.hpp"
#include "c_api/tensors.hpp"

using namespace regrad;
using namespace regrad::c_api;

struct regrad_generator : Generator {
  using Generator::Generator;
};

namespace {

GeneratorOptions generatorOptions(Options options) {
  GeneratorOptions chosen;
  options.read("threads", chosen.threads);
  options.read("device", chosen.device);
  options.read("context", chosen.context);
  options.read("chunk", chosen.chunk);
  options.read("cache", chosen.cache);
  options.read("start_token", chosen.start_token);
  options.finish();
  return chosen;
}

GenerateOptions generateOptions(Options options) {
  GenerateOptions chosen;
  options.read("max_tokens", chosen.max_tokens);
  options.read("temperature", chosen.temperature);
  options.read("top_p", chosen.top_p);
  options.read("top_k", chosen.top_k);
  options.read("seed", chosen.seed);
  options.read("repetition_penalty", chosen.repetition_penalty);
  options.read("stop", chosen.stop);
  options.finish();
  return chosen;
}

}  // namespace

regrad_error* regrad_generator_open(const char* source, const regrad_option* options,
                                    size_t option_count, regrad_generator** generator) {
  return produce(generator, "generator", [&] {
    return new regrad_generator(given(source, "source"), generatorOptions({options, option_count}));
  });
}

regrad_error* regrad_generator_create(const regrad_model* decoder, const regrad_model* encoder,
                                      const regrad_option* options, size_t option_count,
                                      regrad_generator** generator) {
  return produce(generator, "generator", [&] {
    GeneratorOptions chosen = generatorOptions({options, option_count});
    if (encoder != nullptr) chosen.encoder = static_cast<const Model&>(*encoder);
    return new regrad_generator(*given(decoder, "decoder"), chosen);
  });
}

void regrad_generator_free(regrad_generator* generator) { delete generator; }

regrad_error* regrad_generate(regrad_generator* generator, const int64_t* prompt, size_t count,
                              const regrad_option* options, size_t option_count,
                              regrad_token_callback callback, void* context,
                              regrad_tensors** reply) {
  if (reply != nullptr) *reply = nullptr;
  return guarded([&] {
    const std::span<const int64_t> ids = listOf(prompt, count, "prompt");
    Tokens tokens;
    for (const int64_t token :
         given(generator, "generator")
             ->stream({ids.begin(), ids.end()}, generateOptions({options, option_count}))) {
      tokens.push_back(token);
      if (callback != nullptr && callback(token, context) == 0) break;
    }
    if (reply != nullptr)
      *reply =
          newTensors(Tensors{{"tokens", Tensor::copy_of({tokens.data(), {std::ssize(tokens)}})}});
  });
}

regrad_error* regrad_generator_take_warnings(regrad_generator* generator, char** warnings) {
  return produce(warnings, "warnings",
                 [&] { return handOut(given(generator, "generator")->take_warnings()); });
}
