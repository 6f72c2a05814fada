#include "profile.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "files.hpp"
#include "json.hpp"
#include "probe.hpp"
#include "regrad/error.hpp"
#include "terminal.hpp"

namespace regrad::cli {
namespace {

/// The slowest first.
std::vector<ProfileRow> rowsOf(const Report& report, bool by_kernel) {
  std::map<std::string, ProfileRow> named;
  for (const KernelReport& kernel : report.kernels) {
    const std::string& name = by_kernel ? kernel.kernel : kernel.node;
    named.try_emplace(name, ProfileRow{name}).first->second.add(kernel);
  }
  std::vector<ProfileRow> rows;
  rows.reserve(named.size());
  for (const auto& [name, row] : named) rows.push_back(row);
  std::ranges::sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

void print(const std::vector<ProfileRow>& rows, const Report& report, const ProfileCall& call) {
  ProfileRow total{"all"};
  for (const KernelReport& kernel : report.kernels) total.add(kernel);
  const auto ms = [](double seconds) { return fmt::format("{:8.3f}", 1e3 * seconds); };
  const auto percent = [](double part, double whole) {
    return part > 0 && whole > 0 ? fmt::format("{:5.1f}%", 100 * part / whole) : "";
  };
  std::vector<Row> table = {{"      ms", " share", " forward", "backward", "of peak", "     MiB",
                             call.kernels ? "kernel" : "node"}};
  const auto add = [&](const ProfileRow& row) {
    table.push_back({ms(row.seconds()), percent(row.seconds(), total.seconds()), ms(row.forward),
                     ms(row.backward), percent(row.multiply_adds, row.seconds() * report.peak),
                     fmt::format("{:8.2f}", static_cast<double>(row.bytes) / (1 << 20)), row.name});
  };
  std::ranges::for_each(std::span(rows).first(std::min(call.top, rows.size())), add);
  add(total);
  if (!call.train) {
    for (Row& row : table) row.erase(row.begin() + 2, row.begin() + 4);
  }
  printTable(table);
  fmt::print("{} kernels, an arena of {:.1f} MiB, a peak of {:.1f} G multiply-adds a second\n",
             total.kernels, static_cast<double>(report.arena_bytes) / (1 << 20), report.peak / 1e9);
}

}  // namespace

void ProfileRow::add(const KernelReport& kernel) {
  (kernel.phase == "forward"    ? forward
   : kernel.phase == "backward" ? backward
                                : update) += kernel.seconds;
  multiply_adds += kernel.multiply_adds;
  bytes += kernel.bytes;
  ++kernels;
}

void execute(const ProfileCall& call) {
  using Clock = std::chrono::steady_clock;
  const Model model = load(call.model);
  if (call.trace) checkOutput("--trace", *call.trace, model, call.inputs);
  Clock::time_point end;
  int runs = 0;
  const Report report = probe(call, model, true, [&] {
    if (++runs == 1) end = Clock::now() + std::chrono::seconds(1);
    return call.runs ? runs < *call.runs : runs < 3 || Clock::now() < end;
  });
  note(fmt::format("each kernel's time is its least in {} runs", runs));
  if (call.trace && !(std::ofstream(*call.trace) << traceOf(report) << std::flush)) {
    throw Error(fmt::format("cannot write '{}'", *call.trace));
  }
  const std::vector<ProfileRow> rows = rowsOf(report, call.kernels);
  call.json ? printJson(rows, report) : print(rows, report, call);
}

}  // namespace regrad::cli
