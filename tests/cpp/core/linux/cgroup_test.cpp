#include "base/linux/cgroup.hpp"

#include "core/files.hpp"

namespace regrad {
namespace {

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
