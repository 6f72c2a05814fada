#include "base/system.hpp"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/cpu_features.hpp"
#include "base/free_memory.hpp"
#include "base/host.hpp"
#include "base/windows/win32.hpp"

namespace regrad {
namespace {

MEMORYSTATUSEX memoryStatus() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  GlobalMemoryStatusEx(&status);
  return status;
}

}  // namespace

std::string hostName() {
  std::array<char, 256> name{};
  DWORD size = name.size();
  GetComputerNameExA(ComputerNameDnsHostname, name.data(), &size);
  return name.data();
}

// A mask is of one processor group, which has 64 cores at most.
std::vector<int> allowedCores() {
  std::vector<int> cores;
  DWORD_PTR mask = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &mask, &all);
  for (int core = 0; core < 64; ++core) {
    if ((mask >> core & 1) != 0) cores.push_back(core);
  }
  return cores;
}

void atExit(std::function<void(int)> handler) {
  static std::vector<std::shared_ptr<void>> atTheEnd;
  atTheEnd.emplace_back(nullptr, [handler = std::move(handler)](void*) { handler(0); });
}

int64_t system::cores() {
  const int64_t allowed = std::ssize(allowedCores());  // none where it has threads in two groups
  return allowed > 0 ? allowed : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

// What Windows calls the page file includes the memory.
size_t system::memoryBytes() {
  const MEMORYSTATUSEX status = memoryStatus();
  return std::max(status.ullTotalPhys, status.ullTotalPageFile);
}

uint64_t system::freeMemoryBytes() {
  const MEMORYSTATUSEX status = memoryStatus();
  return std::min(status.ullAvailPhys, status.ullAvailPageFile);
}

int64_t system::secondLevelCacheBytes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return 0;
  for (const auto& part : parts) {
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  }
  return 0;
}

int system::forkDepth() { return 0; }

bool system::hasArmDotProduct() { return false; }

bool system::usesMicrosoftCalls() { return true; }

std::shared_ptr<std::byte> system::allocateAligned(size_t bytes, size_t alignment) {
  void* memory = _aligned_malloc(bytes, alignment);
  if (memory == nullptr) return nullptr;
  return {static_cast<std::byte*>(memory), _aligned_free};
}

// Large pages take a privilege that users do not have.
void system::preferHugePages(void* /*memory*/, size_t /*bytes*/) {}

}  // namespace regrad
