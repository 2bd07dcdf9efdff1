#include "compat/open_mpi_progress.hpp"

#include <dlfcn.h>

namespace ferry::compat {
namespace {

auto* registration(const char* name) {
  return reinterpret_cast<int (*)(ProgressFunction)>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace

bool has_progress_functions() { return registration("opal_progress_register") != nullptr; }

void add_progress_function(ProgressFunction function) { registration("opal_progress_register")(function); }

void remove_progress_function(ProgressFunction function) {
  registration("opal_progress_unregister")(function);
}

}  // namespace ferry::compat
