#include "comm/launcher.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <sstream>
#include <vector>

#include "base/error.hpp"
#include "base/system.hpp"

namespace regrad::comm {
namespace {

bool isSet(const char* variable) { return std::getenv(variable) != nullptr; }

std::string textOf(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? text : "";
}

struct Wanted {
  const char* product;
  const char* package;             ///< Debian's
  std::vector<std::string> names;  ///< of libraries, the likeliest first
};

// A launcher's own variables come before those of PMI, which a launcher around it may have left.
Wanted wantedByLauncher() {
  const std::string openMpi = "libmpi.so.40", mpich = "libmpi.so.12", debian = "libmpich.so.12";
  if (isSet("OMPI_COMM_WORLD_RANK")) return {"Open MPI", "openmpi-bin", {openMpi}};
  if (isSet("MPI_LOCALRANKID")) return {"MPICH or Intel MPI", "mpich", {mpich, debian}};
  // Slurm and Cray's launcher start either kind. MPICH's own protocol is PMI, and Open MPI's PMIx.
  if (isSet("PMI_RANK") && !isSet("PMIX_RANK")) {
    return {"MPICH or Open MPI", "mpich", {mpich, debian, openMpi}};
  }
  return {"Open MPI or MPICH", "openmpi-bin", {openMpi, mpich, debian}};
}

Wanted wanted() {
  Wanted result = wantedByLauncher();
  if (const std::string chosen = textOf("REGRAD_MPI_LIBRARY"); !chosen.empty()) {
    result.names = {chosen};
  }
  return result;
}

/// pip and conda put an MPI's libraries where the loader does not look: beside its launcher.
std::optional<std::filesystem::path> folderBesideLauncher() {
  std::istringstream path(textOf("PATH"));
  for (std::string entry; std::getline(path, entry, ':');) {
    std::error_code error;
    const std::filesystem::path folder(entry);
    const auto launcher = std::filesystem::canonical(folder / "mpiexec", error);
    if (folder.is_absolute() && !error) return launcher.parent_path().parent_path() / "lib";
  }
  return std::nullopt;
}

// The loader is asked first, since it knows a library that the application has already loaded.
// Open MPI's plug-ins look its symbols up in the global scope.
std::optional<MpiLibrary> openFirst(const std::vector<std::string>& names) {
  const std::optional<std::filesystem::path> folder = folderBesideLauncher();
  for (const std::string& name : names) {
    for (const std::string& place : {name, folder ? (*folder / name).string() : name}) {
      if (void* handle = system::openLibrary(place.c_str(), true)) return MpiLibrary{place, handle};
    }
  }
  return std::nullopt;
}

}  // namespace

int announcedSize() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* text = std::getenv(name))
      return static_cast<int>(std::max(std::strtol(text, nullptr, 10), 1L));
  }
  return 0;
}

// MPI finds its peers through PMIx or PMI, whose servers leave each process its rank, but need not
// leave the count. Slurm's count may be that of another launcher's daemons, so its word for one
// process is taken only where there is no MPI to ask.
bool mayHavePeers() {
  const int announced = announcedSize();
  if (announced > 1) return true;
  if (isSet("OMPI_COMM_WORLD_SIZE") || isSet("PMI_SIZE")) return false;
  if (!isSet("PMIX_RANK") && !isSet("PMI_RANK") && !isSet("PMI_PORT")) return false;
  return announced == 0 || openFirst(wanted().names).has_value();
}

const MpiLibrary& mpiLibrary() {
  static const MpiLibrary library = [] {
    const auto [product, package, names] = wanted();
    if (std::optional<MpiLibrary> opened = openFirst(names)) return *opened;
    fail(
        "distributed training needs {}, but '{}' cannot be loaded; install it (Debian's package is "
        "{}), or set REGRAD_MPI_LIBRARY to the path of its libmpi",
        product, names.front(), package);
  }();
  return library;
}

}  // namespace regrad::comm
