// Preloaded, it closes other processes' descriptors in /proc, as separate user namespaces do.
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <string_view>

extern "C" int stat(const char* __restrict path, struct stat* __restrict facts) noexcept {
  const std::string_view name = path;
  if (!name.starts_with("/proc/") || name.find("/fd/") == std::string_view::npos)
    return fstatat(AT_FDCWD, path, facts, 0);
  errno = EACCES;
  return -1;
}
