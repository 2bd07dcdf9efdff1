#include "runtime/configuration.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "compat/host_mpi.hpp"
#include "support/config.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace ferry {
namespace {

// The one that this library is in. Empty if that is not known.
std::filesystem::path installed_tree() {
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&installed_tree), &own) == 0) return {};
  std::error_code missing;
  return std::filesystem::canonical(own.dli_fname, missing).parent_path().parent_path();
}

}  // namespace

std::string configured_entries() {
  const std::filesystem::path file = config_file(installed_tree());
  if (file.empty()) return {};
  const Config config = read_config(file, this_machine(host_mpi_description()));
  std::ranges::for_each(config.complaints, say);
  return join(config.entries, "\n");
}

}  // namespace ferry
