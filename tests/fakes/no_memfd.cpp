// Preloaded, it refuses Ferry shared memory, and lets the simulator and the host MPI have theirs.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

extern "C" int memfd_create(const char* name, unsigned flags) noexcept {
  const std::string_view label = name;
  if (label != "ferry-pool" && label != "ferry-gpus" && label != "ferry-rings")
    return static_cast<int>(syscall(SYS_memfd_create, name, flags));
  errno = ENOSPC;
  return -1;
}
