#pragma once

#include <filesystem>

#include "data/safetensors.hpp"
#include "task/task.hpp"
#include "trainer/training_state.hpp"

// What checkpoints and adapters share: safetensors files that know their format and their model.

namespace regrad {

constexpr const char* kAdapterFormat = "regrad adapter";

template <class T>
Tensor scalarOf(T value) {
  return Tensor::copy_of({&value, {}});
}

template <class T>
Tensor vectorOf(const std::vector<T>& values) {
  return Tensor::copy_of({values.data(), {std::ssize(values)}});
}

/// A file of ours, whose tensors are taken out as they are understood.
class StoredFile {
 public:
  StoredFile() = default;
  StoredFile(const std::filesystem::path& path, const std::string& format);

  std::string text(const std::string& key) { return file_.metadata[key]; }
  bool isVersion1() { return text("version") == "1"; }
  std::optional<Task> task();
  bool has(const std::string& name) const { return file_.tensors.contains(name); }

  /// The first name left that begins so.
  std::optional<std::string> nameUnder(const std::string& prefix) const;
  /// All of those, without the prefix.
  std::set<std::string> namesUnder(const std::string& prefix) const;
  /// Takes all of those, for another reader.
  StoredFile split(const std::string& prefix);

  /// With no shape, a vector of any length.
  Tensor take(const std::string& name, DType dtype, const std::optional<Ints>& shape);
  /// In the form that the session keeps.
  Tensor take(const std::string& name, const Variable& variable, bool mayBeBfloat16 = false) {
    const bool isNarrow =
        mayBeBfloat16 && has(name) && file_.tensors.at(name).dtype() == DType::bfloat16;
    return variable.toKept(
        take(name, isNarrow ? DType::bfloat16 : variable.keptType(), variable.shape));
  }

  template <class T>
  T scalar(const std::string& name) {
    return take(name, dtype_of<T>(), Ints()).template values<T>()[0];
  }

  template <class T>
  std::vector<T> list(const std::string& name, const std::optional<Ints>& shape = {}) {
    const Tensor tensor = take(name, dtype_of<T>(), shape);
    return {tensor.values<T>().begin(), tensor.values<T>().end()};
  }

  int64_t count(const std::string& name);

  /// Throws if a tensor is left, but for those whose names begin with `later`.
  void finish(std::optional<std::string_view> later = {}) const;
  [[noreturn]] void refuse(const std::string& cause) const;

 private:
  std::string path_;
  data::Safetensors file_;
};

/// Nothing if it has none, or cannot be read; `readStoredFile` then says why.
std::optional<Task> taskStoredIn(const std::filesystem::path& path);

/// Rank 0 writes.
void writeStoredFile(const TrainingState& state, const Task& task,
                     const std::filesystem::path& path, const std::string& format,
                     const Tensors& tensors);
/// Has each rank read the file with `read`, once rank 0 has written all that it was asked to.
/// Throws unless it is of the session's model, and all of it was taken.
/// The file has each variable under `prefix`. Where it trained others than `state` does, `read` is
/// given a new state that trains those, and that is returned.
std::shared_ptr<TrainingState> readStoredFile(
    const TrainingState& state, const std::filesystem::path& path, const std::string& format,
    const std::string& prefix, FunctionRef<void(const TrainingState&, StoredFile&)> read);

}  // namespace regrad
