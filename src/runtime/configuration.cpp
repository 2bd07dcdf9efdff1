#include "runtime/configuration.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "compat/host_mpi.hpp"
#include "support/config.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry {
namespace {

// The site's default, in the tree that this library is in. Empty if there is none.
std::filesystem::path installed_config() {
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&installed_config), &own) == 0) return {};
  std::error_code missing;
  const auto file =
      std::filesystem::canonical(own.dli_fname, missing).parent_path().parent_path() / "etc/ferry.conf";
  return !missing && exists(file, missing) ? file : "";
}

}  // namespace

std::string configured_entries() {
  const std::string& named = settings().config_file;
  if (normalized(named) == "none" || parse_switch(named) == false) return {};
  const std::filesystem::path file = named.empty() ? installed_config() : std::filesystem::path(named);
  if (file.empty()) return {};
  const Config config = read_config(file, this_machine(host_mpi_description()));
  constexpr std::size_t most_complaints = 20;
  std::ranges::for_each(
      std::span(config.complaints).first(std::min(config.complaints.size(), most_complaints)), say);
  return join(config.entries, "\n");
}

}  // namespace ferry
