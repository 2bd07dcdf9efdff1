#include "support/machine.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "support/text.hpp"

namespace ferry {
namespace {

// Arm's kernels give a part number in place of a name.
std::string cpu_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name") || line.starts_with("CPU part"))
      return first_phrase(line.substr(line.find(':') + 1));
  }
  return "unknown";
}

// As lspci -n shows it.
std::string pci_number(const std::filesystem::path& file) {
  std::string number;
  std::ifstream(file) >> number;
  return number.substr(std::min<std::size_t>(2, number.size()));
}

struct PciDevices {
  std::map<std::string, int> gpus, cards;  // how many have each vendor:device
};

PciDevices pci_devices() {
  constexpr std::array gpu_vendors{"10de", "1002"},
      card_vendors{"15b3", "17db"};  // NVIDIA, AMD; Mellanox, Cray
  PciDevices found;
  std::error_code unreadable;
  for (std::filesystem::directory_iterator each("/sys/bus/pci/devices", unreadable), end; each != end;
       each.increment(unreadable)) {
    const std::string vendor = pci_number(each->path() / "vendor");
    const std::string kind = pci_number(each->path() / "class");
    const bool is_gpu =
        std::ranges::count(gpu_vendors, vendor) > 0 && (kind.starts_with("03") || kind.starts_with("12"));
    const bool is_card = kind.starts_with("0207") || kind.starts_with("0208") ||
                         (std::ranges::count(card_vendors, vendor) > 0 && kind.starts_with("02"));
    if (is_gpu || is_card)
      ++(is_gpu ? found.gpus : found.cards)[vendor + ":" + pci_number(each->path() / "device")];
  }
  return found;
}

std::string listed(const std::map<std::string, int>& devices) {
  std::vector<std::string> items;
  items.reserve(devices.size());
  for (const auto& [model, count] : devices) items.push_back(fmt::format("{} x {}", count, model));
  return items.empty() ? "none on the PCI bus" : join(items, " + ");
}

}  // namespace

Machine this_machine(std::string_view mpi) {
  const PciDevices devices = pci_devices();
  const bool simulated = dlsym(RTLD_DEFAULT, "cuSimHostAddress") != nullptr;
  return {{"cpu", cpu_model()},
          {"gpus", simulated ? "simulated" : listed(devices.gpus)},
          {"network", listed(devices.cards)},
          {"mpi", first_phrase(mpi)}};
}

}  // namespace ferry
