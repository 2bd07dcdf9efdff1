// The report as people read it.
#include <fmt/format.h>

#include <algorithm>

#include "report.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"
#include "support/vendor.hpp"

namespace ferry::doctor {
namespace {

// A label and its text, which wraps under itself. Control characters are not passed to the terminal.
std::string row(const std::string& label, std::string text) {
  constexpr std::size_t indent = 17, width = 100;
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  std::string done;
  std::string line = fmt::format("  {:{}}", label, indent - 2);
  for (const std::string& word : split(text, ' ')) {
    if (line.size() > indent && line.size() + word.size() >= width) {
      done += line + "\n";
      line.assign(indent, ' ');
    }
    line += " " + word;
  }
  return done + line + "\n";
}

// Such as "ranks 0-3, 8".
std::string ranks_text(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] <= ranks[last] + 1) ++last;
    runs.push_back(ranks[first] == ranks[last] ? std::to_string(ranks[first])
                                               : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(runs, ", ");
}

std::string mpi_section(const Report& report) {
  const char* const verdict = report.trial.works() ? "yes" : report.trial.tried() ? "no" : "unknown";
  const char* const claim = !report.mpi_claims   ? "nothing"
                            : *report.mpi_claims ? "that it takes GPU buffers"
                                                 : "no GPU support";
  return "MPI\n" + row("name", fmt::format("{} ({} ABI)", report.mpi_name, report.mpi_abi)) +
         row("library", report.mpi_library) + row("claims", claim) +
         row("GPU-aware", fmt::format("{}: {}", verdict, report.trial.detail));
}

std::string device_text(const gpu::DeviceFacts& device, const gpu::Inventory& seen_with, const Node& ranks) {
  std::vector<int> users;
  for (const RankFacts* facts : ranks) {
    if (facts->gpu == device.uuid) users.push_back(facts->rank);
  }
  std::vector<std::string> peers;
  peers.reserve(device.peers.size());
  for (const int peer : device.peers)
    peers.push_back(seen_with.devices.at(static_cast<std::size_t>(peer)).pci);
  std::string text =
      fmt::format("{} at {}: {}", device.name, device.pci, users.empty() ? "no rank" : ranks_text(users));
  if (seen_with.devices.size() < 2) return text;
  return text + (peers.empty() ? "; no peer access" : "; peer access to " + join(peers, ", "));
}

std::string node_section(const Node& ranks) {
  const RankFacts& first = *ranks.front();
  const auto or_absent = [](const std::string& text) { return text.empty() ? "absent" : text; };
  std::vector<int> numbers;
  std::vector<std::string> shown;
  std::string devices;
  for (const RankFacts* facts : ranks) {
    numbers.push_back(facts->rank);
    for (const gpu::DeviceFacts& device : facts->gpus.devices) {
      if (std::ranges::count(shown, device.uuid) > 0) continue;
      shown.push_back(device.uuid);
      devices += row("GPU", device_text(device, facts->gpus, ranks));
    }
  }
  return fmt::format("\nNode {} ({})\n", first.host, ranks_text(numbers)) +
         row("driver", first.gpus.driver.empty()
                           ? "absent"
                           : fmt::format("for {} {}", vendor().toolkit, first.gpus.driver)) +
         devices + row("GPUDirect RDMA", or_absent(first.gpudirect)) +
         row("GDRCopy", or_absent(first.gdrcopy)) +
         row(vendor().is_hip ? "RCCL" : "NCCL", or_absent(first.nccl));
}

std::string transfers_section(const Report& report) {
  constexpr std::array needs{"a GPU", "two ranks on one GPU", "two ranks on different GPUs of a node",
                             "GPUs on two nodes"};
  std::string text = "\nTransfers through Ferry\n";
  for (std::size_t pair = 0; pair < pair_names.size(); ++pair) {
    std::string results;
    for (const Transfer& transfer : report.transfers) {
      if (transfer.pair != static_cast<Pair>(pair)) continue;
      results += results.empty() ? fmt::format("rank {} to {}, {}: ", transfer.from, transfer.to,
                                               transfer.concurrent ? "concurrent" : "time-sliced")
                                 : "; ";
      results += size_text(static_cast<std::size_t>(transfer.bytes)) +
                 (transfer.route.empty() ? "" : " by " + transfer.route) +
                 (transfer.failure.empty() ? ", right" : ", FAILED");
    }
    text += row(pair_names.at(pair),
                results.empty() ? fmt::format("not tried (it takes {})", needs.at(pair)) : results);
  }
  return text;
}

std::string finding_text(const Finding& finding, bool alone) {
  const std::string where = alone || finding.ranks.empty() ? "" : " (" + ranks_text(finding.ranks) + ")";
  return fmt::format("\n{}: {}{}\n", severity_names.at(static_cast<std::size_t>(finding.severity)),
                     finding.id, where) +
         row("what", finding.text) + row("remedy", finding.remedy);
}

}  // namespace

std::string as_text(const Report& report) {
  std::string text = mpi_section(report);
  for (const auto& node : by_node(report.ranks)) text += node_section(node);
  text += transfers_section(report);
  for (const Finding& finding : report.findings) text += finding_text(finding, report.ranks.size() == 1);
  constexpr std::array verdicts{"GPU buffers work with Ferry.",
                                "GPU buffers work with Ferry, but see the warnings.",
                                "Something does not work: see the faults."};
  text += "\nMany programs must be told that MPI is GPU-aware: see docs/applications.md in Ferry's manual.\n";
  return text + "\n" + verdicts.at(static_cast<std::size_t>(report.worst())) + "\n";
}

std::string settings_as_text() {
  const auto or_unset = [](const std::string& value) { return value.empty() ? "unset" : value; };
  std::string text;
  for (const SettingText& setting : describe_settings(settings())) {
    text += setting.name + "\n" +
            row("value",
                fmt::format("{} (default: {})", or_unset(setting.value), or_unset(setting.default_value))) +
            row("meaning", setting.help) + row("takes", setting.takes);
  }
  return text;
}

}  // namespace ferry::doctor
