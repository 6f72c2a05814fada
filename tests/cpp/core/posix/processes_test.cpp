#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/mapped_files.hpp"
#include "core/adding.hpp"
#include "core/each_task.hpp"
#include "core/files.hpp"
#include "onnx/format/external_data.hpp"

namespace regrad {
namespace {

TEST_F(Files, AReadThatTheFileIsCutUnderEndsInAnError) {
  const fs::path path = put("large", "");
  fs::resize_file(path, 64 << 20);
  const Bytes bytes = readFile(path);
  const auto read = [&] {
    fs::resize_file(path, 0);
    return *static_cast<const volatile std::byte*>(&bytes.span.back());
  };
  EXPECT_THAT([&] { MappedFiles(bytes.span).guard(read); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("has changed")));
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

TEST(ThreadPool, WorksOnBothSidesOfAFork) {
  ThreadPool pool(3);
  ASSERT_TRUE(runsEachTaskOnce(pool, 100));
  int status = -1;
  // Under qemu 7.2, a child can start threads only if the newest thread has forked it.
  std::thread([&] {
    const pid_t child = fork();
    if (child == 0) _exit(runsEachTaskOnce(pool, 100) ? 0 : 1);
    waitpid(child, &status, 0);
  }).join();
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runsEachTaskOnce(pool, 100));
}

}  // namespace
}  // namespace regrad
