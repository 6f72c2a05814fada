#include "base/linux/cgroup.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace regrad::system {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& withCommas, const std::string& word) {
  return ("," + withCommas + ",").find("," + word + ",") != std::string::npos;
}

/// mountinfo writes a space or a backslash as three octal digits after a backslash.
fs::path unescaped(std::string text) {
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 1)) {
    text.replace(at, 4, 1, static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), {}, 8)));
  }
  return text;
}

/// The process's group under a controller of version 1, or for "" in the hierarchy of version 2.
std::optional<fs::path> ownGroup(const fs::path& root, const std::string& controller) {
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    if (lists(controllers, controller)) return group;
  }
  return std::nullopt;
}

/// The folders of the process's groups, and of those above them as far as they are mounted.
std::vector<fs::path> foldersOf(const fs::path& root, const std::string& controller) {
  const std::optional<fs::path> first = ownGroup(root, controller), second = ownGroup(root, "");
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    std::string skipped, top, point, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> point;
    std::istringstream(line.substr(dash)) >> skipped >> type >> skipped >> options;
    const std::optional<fs::path>& group = type == "cgroup2" ? second : first;
    if (!group || (type != "cgroup2" && !lists(options, controller))) continue;

    folders.push_back(root / unescaped(point).relative_path());
    for (const fs::path& name : group->lexically_relative(unescaped(top))) {
      if (name == "..") break;  // the mount shows another part of the hierarchy
      if (name != ".") folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

/// A file that is absent, or that says "max", sets no limit.
uint64_t least(const std::vector<fs::path>& folders, const char* file, uint64_t limit) {
  for (const fs::path& folder : folders) {
    if (uint64_t own = 0; std::ifstream(folder / file) >> own) limit = std::min(limit, own);
  }
  return limit;
}

}  // namespace

int64_t cgroupCores(const fs::path& root) {
  int64_t cores = INT64_MAX;
  for (const fs::path& folder : foldersOf(root, "cpu")) {
    int64_t quota = 0, period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, (quota - 1) / period + 1);
  }
  return cores;
}

uint64_t cgroupMemory(uint64_t memory, uint64_t swap, const fs::path& root) {
  const std::vector<fs::path> folders = foldersOf(root, "memory");
  memory = least(folders, "memory.max", least(folders, "memory.limit_in_bytes", memory));
  swap = least(folders, "memory.swap.max", swap);
  return least(folders, "memory.memsw.limit_in_bytes", memory + swap);
}

}  // namespace regrad::system
