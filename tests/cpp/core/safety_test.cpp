#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/session_mutex.hpp"
#include "onnx/format/external_data.hpp"
#include "regrad/builder.hpp"
#include "regrad/error.hpp"
#include "regrad/inference.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;

/// y = x + w, where w holds `size` times the number `size`.
Model adding(int64_t size) {
  const std::vector<float> w(size, static_cast<float>(size));
  Builder b;
  b.output("y", b.input("x", DType::float32, {}) + b.weight("w", {w.data(), {size}}));
  return b.build();
}

TEST(Sessions, ServeSeveralThreadsAtOnce) {
  for (const int threads : {1, 2}) {
    InferenceSession session(adding(100000), {.threads = threads});
    std::vector<std::jthread> callers;
    callers.reserve(4);
    for (const float x : {1.F, 2.F, 3.F, 4.F}) {
      callers.emplace_back([&session, x] {
        for (int i = 0; i < 10; ++i) {
          const Tensor y = session.run({{"x", {&x, {}}}}).at("y");
          EXPECT_EQ(std::ranges::count(y.values<float>(), x + 100000), 100000);
          EXPECT_THAT(session.take_warnings(), testing::IsEmpty());
        }
      });
    }
  }
}

TEST(SessionMutex, RefusesToWaitForItsOwnThread) {
  SessionMutex mutex;
  const std::lock_guard lock(mutex);
  EXPECT_THROW(mutex.lock(), Error);
  EXPECT_FALSE(mutex.takeIfAbandoned());
}

TEST(ExternalData, AKillLeavesOneWholeModel) {
  const fs::path folder = fs::path(testing::TempDir()) / ("regrad" + std::to_string(getpid()));
  fs::create_directory(folder);
  const fs::path path = folder / "model.onnx";
  const std::array bytes = {adding(1000).to_bytes(), adding(2000).to_bytes()};
  const auto save = [&](int i) { onnx::saveWithExternalData(onnx::Message({bytes[i % 2]}), path); };
  save(0);
  for (int trial = 0; trial < 40; ++trial) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      for (int i = 0;; ++i) save(i);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(2000 + 371 * trial));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    const Tensor w = load(path).weights().at("w");
    ASSERT_EQ(std::ranges::count(w.values<float>(), w.size()), w.size());
  }
  save(0);
  std::vector<std::string> left;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (file.path().extension() != ".tmp") left.push_back(file.path().filename());
  }
  EXPECT_THAT(left, testing::UnorderedElementsAre("model.onnx", "model.onnx.data"));
  fs::remove_all(folder);
}

}  // namespace
}  // namespace regrad
