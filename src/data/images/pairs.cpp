#include "data/images/pairs.hpp"

#include <map>

#include "base/error.hpp"
#include "data/images/names.hpp"

namespace regrad::data {

namespace fs = std::filesystem;

namespace {

/// How much of two paths must agree.
struct PairingRule {
  bool comparesFolders;
  bool comparesRoles;

  std::string keyOf(const fs::path& file, const fs::path& root) const {
    const std::string stem = file.stem().string();
    return (comparesFolders ? file.parent_path().lexically_relative(root).string() : "") + '/' +
           (comparesRoles ? stem : stemWithoutRole(stem));
  }
};

struct Pairing {
  Paths masks;
  std::string fault;  ///< the first
};

}  // namespace

Paths masksOf(const Paths& images, const fs::path& imageRoot, const Paths& masks,
              const fs::path& maskRoot) {
  Pairing best;
  for (const PairingRule rule :
       {PairingRule{true, true}, {true, false}, {false, true}, {false, false}}) {
    std::map<std::string, std::array<std::vector<std::string>, 2>> groups;
    for (const fs::path& image : images)
      groups[rule.keyOf(image, imageRoot)][0].push_back(image.string());
    for (const fs::path& mask : masks)
      groups[rule.keyOf(mask, maskRoot)][1].push_back(mask.string());
    Pairing pairing;
    for (const fs::path& image : images) {
      const auto& [alike, found] = groups.at(rule.keyOf(image, imageRoot));
      if (alike.size() == 1 && found.size() == 1) {
        pairing.masks.emplace_back(found[0]);
      } else if (pairing.fault.empty()) {
        pairing.fault = found.empty() ? fmt::format("'{}' has no mask of that name in '{}'",
                                                    image.string(), maskRoot.string())
                                      : fmt::format("{} cannot be paired one to one with {}",
                                                    quotedList(alike, 3), quotedList(found, 3));
      }
    }
    if (pairing.fault.empty()) return pairing.masks;
    if (best.fault.empty() || pairing.masks.size() > best.masks.size()) best = pairing;
  }
  fail("{}; {} of the {} images have a mask", best.fault, best.masks.size(), images.size());
}

}  // namespace regrad::data
