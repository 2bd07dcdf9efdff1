#include "compat/ompio.hpp"

#include <dlfcn.h>

#include <mutex>

#include "compat/host_mpi.hpp"
#include "compat/open_mpi_progress.hpp"

namespace ferry::compat {
namespace {

std::mutex ompio_mutex;
struct Ompio {
  ProgressFunction progress = nullptr;
  bool* is_registered = nullptr;
} ompio;

int progress_unless_helper() { return on_helper_thread ? 0 : ompio.progress(); }

}  // namespace

void keep_helper_out_of_files() {
  const std::lock_guard lock(ompio_mutex);
  if (ompio.progress != nullptr) return;
  // Version 4 has it in a library of its own. Version 5 has it built in, even where it is not in use.
  void* const own = dlopen("libmca_common_ompio.so.41", RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [&](const char* name) { return dlsym(own != nullptr ? own : RTLD_DEFAULT, name); };
  const Ompio found{reinterpret_cast<ProgressFunction>(find("mca_common_ompio_progress")),
                    static_cast<bool*>(find("mca_common_ompio_progress_is_registered"))};
  const auto* const list = static_cast<const std::uintptr_t*>(find("mca_common_ompio_pending_requests"));
  if (own != nullptr) dlclose(own);
  if (list == nullptr || *list == 0) return;
  if (found.progress == nullptr || found.is_registered == nullptr || !has_progress_functions()) return;
  ompio = found;
  if (std::exchange(*ompio.is_registered, true)) remove_progress_function(ompio.progress);
  add_progress_function(progress_unless_helper);
}

void release_file_progress() {
  const std::lock_guard lock(ompio_mutex);
  if (ompio.progress == nullptr) return;
  remove_progress_function(progress_unless_helper);
  *ompio.is_registered = false;
  ompio = {};
}

}  // namespace ferry::compat
