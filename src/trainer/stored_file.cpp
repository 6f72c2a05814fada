#include "trainer/stored_file.hpp"

#include "comm/votes.hpp"
#include "model/saving.hpp"

namespace regrad {
namespace {

constexpr const char* kVersion = "2";

/// The factors mean something else under another alpha, and their shapes do not show that.
std::string describeLora(const TrainingState& state) {
  const std::optional<LoRA>& lora = state.options.lora;
  return lora ? fmt::format("rank={}, alpha={}", lora->rank, lora->alpha) : "";
}

/// A file without a fingerprint, as an adapter of version 1 is, passes.
void requireSameModel(const TrainingState& state, StoredFile& reader) {
  const std::string stored = reader.text("model");
  if (stored.empty()) return;
  const bool isSame =
      reader.isVersion1()
          ? stored == state.mapped.guard([&] { return firstFingerprintOf(state.model); })
          : state.fingerprint.matches(stored);
  if (!isSame) reader.refuse("it was made from another model");
}

}  // namespace

StoredFile::StoredFile(const std::filesystem::path& path, const std::string& format)
    : path_(path.string()), file_(data::readSafetensors(path)) {
  require(text("format") == format, "'{}' is {}, not a {}", path_,
          text("format").starts_with("regrad") ? "a " + text("format") : "a safetensors file",
          format);
  require(isVersion1() || text("version") == kVersion,
          "'{}' has format version {}, and this release reads up to {}; upgrade Regrad", path_,
          text("version"), kVersion);
}

std::optional<std::string> StoredFile::nameUnder(const std::string& prefix) const {
  const auto found = file_.tensors.lower_bound(prefix);
  if (found == file_.tensors.end() || !found->first.starts_with(prefix)) return std::nullopt;
  return found->first;
}

StoredFile StoredFile::split(const std::string& prefix) {
  StoredFile part;
  part.path_ = path_;
  while (const std::optional<std::string> name = nameUnder(prefix))
    part.file_.tensors.insert(file_.tensors.extract(*name));
  return part;
}

Tensor StoredFile::take(const std::string& name, DType dtype, const std::optional<Ints>& shape) {
  if (!has(name)) refuse(fmt::format("it lacks '{}'", name));
  Tensor tensor = file_.tensors.extract(name).mapped();
  const Ints expected = shape.value_or(Ints{tensor.size()});
  if (tensor.dtype() != dtype || tensor.shape() != expected) {
    refuse(fmt::format("its '{}' is {}{}, not {}{}", name, dtype_name(tensor.dtype()),
                       toString(tensor.shape()), dtype_name(dtype), toString(expected)));
  }
  return tensor;
}

int64_t StoredFile::count(const std::string& name) {
  constexpr int64_t kMost = int64_t{1} << 60;
  const auto value = scalar<int64_t>(name);
  if (value < 0 || value > kMost) refuse(fmt::format("its '{}' is {}", name, value));
  return value;
}

void StoredFile::finish(std::optional<std::string_view> later) const {
  for (const auto& [name, tensor] : file_.tensors) {
    if (!later || !name.starts_with(*later))
      refuse(fmt::format("nothing here takes its '{}'", name));
  }
}

void StoredFile::refuse(const std::string& cause) const {
  fail("'{}' does not fit this session: {}; use the model and the options that it was made with",
       path_, cause);
}

void writeStoredFile(const TrainingState& state, const std::filesystem::path& path,
                     const std::string& format, const Tensors& tensors) {
  data::Metadata metadata = {
      {"format", format}, {"version", kVersion}, {"model", state.fingerprint.text()}};
  if (state.options.lora) metadata["lora"] = describeLora(state);
  comm::onFirstRank(state.world, subjectOf(path),
                    [&] { data::writeSafetensors(path, tensors, metadata); });
}

void readStoredFile(const TrainingState& state, const std::filesystem::path& path,
                    const std::string& format, FunctionRef<void(StoredFile&)> read) {
  const std::string call = "the loading of a " + format;
  comm::together(state.world, call, [] {});
  const comm::Ballots files = comm::vote(state.world, call, [&] {
    StoredFile reader(path, format);
    const std::string lora = reader.text("lora");
    if (lora != describeLora(state)) {
      reader.refuse(lora.empty() ? "it has no adapters" : "its adapters are LoRA(" + lora + ")");
    }
    read(reader);
    reader.finish();
    requireSameModel(state, reader);
    return comm::Ballot{fmt::format("'{}' with the checksum {}", format, reader.text("crc32"))};
  });
  comm::requireAlike(files, "the ranks read different files");
}

}  // namespace regrad
