#include <gmock/gmock.h>

#include <thread>

#include "core/adding.hpp"
#include "core/files.hpp"
#include "onnx/format/external_data.hpp"

namespace regrad {
namespace {

TEST_F(Files, SavesToOnePathLeaveOneWholeModelAtAllTimes) {
  const fs::path path = put("model.onnx", "");
  const auto save = [&](int64_t size) {
    const std::vector<std::byte> bytes = adding(size).to_bytes();
    onnx::saveWithExternalData(onnx::Message({bytes}), path);
  };
  save(1000);
  std::vector<std::jthread> savers;
  for (const int64_t size : {1000, 2000, 3000}) {
    savers.emplace_back([&, size] {
      for (int i = 0; i < 20; ++i) {
        save(size);
        const Tensor w = load(path).weights().at("w");
        ASSERT_EQ(std::ranges::count(w.values<float>(), w.size()), w.size());
      }
    });
  }
  savers.clear();
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(folder_), {}),
              testing::UnorderedElementsAre(path, onnx::dataPathOf(path)));
}

}  // namespace
}  // namespace regrad
