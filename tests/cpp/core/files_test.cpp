#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "base/cgroup.hpp"
#include "base/mapped_files.hpp"
#include "onnx/format/external_data.hpp"
#include "regrad/builder.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;

class Files : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  fs::path put(const fs::path& name, const std::string& text) const {
    const fs::path path = folder_ / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text;
    return path;
  }

  const fs::path folder_ = fs::temp_directory_path() / ("regrad-files-" + std::to_string(getpid()));
};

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

TEST_F(Files, SavesToOnePathLeaveOneWholeModelAtAllTimes) {
  const fs::path path = put("model.onnx", "");
  const auto save = [&](int64_t size) {
    const std::vector<float> w(size, static_cast<float>(size));
    Builder b;
    b.output("y", b.input("x", DType::float32, {}) + b.weight("w", {w.data(), {size}}));
    const std::vector<std::byte> bytes = b.build().to_bytes();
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

TEST_F(Files, TheTightestGroupOfVersion2SetsEachLimit) {
  put("proc/self/cgroup", "0::/slice/job/step\n");
  put("proc/self/mountinfo",
      "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
      "30 22 0:26 / /my\\040groups rw shared:9 - cgroup2 none rw\n");
  EXPECT_EQ(system::cgroupCores(folder_), INT64_MAX);
  EXPECT_EQ(system::cgroupMemory(9000, 500, folder_), 9500);
  put("my groups/slice/cpu.max", "800000 100000\n");
  put("my groups/slice/memory.max", "4000\n");
  put("my groups/slice/job/cpu.max", "250000 100000\n");
  put("my groups/slice/job/memory.max", "6000\n");
  put("my groups/slice/job/step/cpu.max", "max 100000\n");
  put("my groups/slice/job/step/memory.max", "max\n");
  put("my groups/slice/job/step/memory.swap.max", "100\n");
  put("my groups/slice/other/memory.max", "1\n");
  EXPECT_EQ(system::cgroupCores(folder_), 3);
  EXPECT_EQ(system::cgroupMemory(9000, 500, folder_), 4100);
}

TEST_F(Files, AContainerSeesItsOwnGroupOfVersion1AtTheMountPoint) {
  put("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/box/job\n3:memory:/box/task\n0::/\n");
  put("proc/self/mountinfo",
      "31 22 0:27 /box /groups/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
      "32 22 0:28 /box /groups/memory ro - cgroup cgroup rw,memory\n");
  put("groups/cpu/cpu.cfs_quota_us", "-1\n");
  put("groups/cpu/cpu.cfs_period_us", "100000\n");
  put("groups/cpu/job/cpu.cfs_quota_us", "200000\n");
  put("groups/cpu/job/cpu.cfs_period_us", "100000\n");
  put("groups/memory/memory.limit_in_bytes", "4000\n");
  put("groups/memory/task/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(system::cgroupCores(folder_), 2);
  EXPECT_EQ(system::cgroupMemory(9000, 500, folder_), 4500);
  put("groups/memory/task/memory.memsw.limit_in_bytes", "4200\n");
  EXPECT_EQ(system::cgroupMemory(9000, 500, folder_), 4200);
}

}  // namespace
}  // namespace regrad
