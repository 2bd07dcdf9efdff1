#include "compat/ompio.hpp"

#include <dlfcn.h>

#include <mutex>

#include "compat/host_mpi.hpp"

namespace ferry::compat {
namespace {

using Progress = int (*)();
using Registration = int (*)(Progress);

std::mutex ompio_mutex;
struct Ompio {
  Progress progress = nullptr;
  bool* is_registered = nullptr;
  Registration remove = nullptr;
} ompio;

int progress_unless_helper() { return on_helper_thread ? 0 : ompio.progress(); }

}  // namespace

void keep_helper_out_of_files() {
  const std::lock_guard lock(ompio_mutex);
  if (ompio.progress != nullptr) return;
  // Version 4 has it in a library of its own. Version 5 has it built in, even where it is not in use.
  void* const own = dlopen("libmca_common_ompio.so.41", RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [&](const char* name) { return dlsym(own != nullptr ? own : RTLD_DEFAULT, name); };
  const Ompio found{reinterpret_cast<Progress>(find("mca_common_ompio_progress")),
                    static_cast<bool*>(find("mca_common_ompio_progress_is_registered")),
                    reinterpret_cast<Registration>(dlsym(RTLD_DEFAULT, "opal_progress_unregister"))};
  const auto add = reinterpret_cast<Registration>(dlsym(RTLD_DEFAULT, "opal_progress_register"));
  const auto* const list = static_cast<const std::uintptr_t*>(find("mca_common_ompio_pending_requests"));
  if (own != nullptr) dlclose(own);
  if (list == nullptr || *list == 0) return;
  if (found.progress == nullptr || found.is_registered == nullptr || found.remove == nullptr ||
      add == nullptr)
    return;
  ompio = found;
  if (std::exchange(*ompio.is_registered, true)) ompio.remove(ompio.progress);
  add(progress_unless_helper);
}

void release_file_progress() {
  const std::lock_guard lock(ompio_mutex);
  if (ompio.progress == nullptr) return;
  ompio.remove(progress_unless_helper);
  *ompio.is_registered = false;
  ompio = {};
}

}  // namespace ferry::compat
