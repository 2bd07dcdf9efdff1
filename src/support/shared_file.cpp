#include "support/shared_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace ferry {
namespace {

[[noreturn]] void refuse(int code) {
  throw Error(Fault::resource, "shared memory: " + std::generic_category().message(code));
}

bool is_file_of(const SharedFile::Key& key, const struct stat& facts) {
  return S_ISREG(facts.st_mode) && facts.st_nlink == 0 &&
         static_cast<std::uint32_t>(facts.st_ino) == key.inode;
}

// The same process number may name another process in another container: look before opening.
SharedDescriptor open_file_of(const SharedFile::Key& key) {
  const auto path = fmt::format("/proc/{}/fd/{}", key.process, key.descriptor);
  struct stat facts {};
  errno = ESTALE;
  if (stat(path.c_str(), &facts) == 0 && is_file_of(key, facts)) {
    if (auto file = std::make_shared<Descriptor>(open(path.c_str(), O_RDWR | O_CLOEXEC)); *file) return file;
  }
  const int cause = errno;
  try {
    return fetch_descriptor(key.server, narrow<std::uint64_t>(key.descriptor)).descriptor;
  } catch (const Error&) {
    refuse(cause);
  }
}

}  // namespace

SharedFile::SharedFile(SharedDescriptor descriptor) : descriptor_(std::move(descriptor)) {
  if (!*descriptor_) refuse(errno);
}

SharedFile::SharedFile(const std::string& label, std::size_t bytes)
    : SharedFile(std::make_shared<Descriptor>(memfd_create(label.c_str(), MFD_CLOEXEC))) {
  // Growing past the limit on file sizes would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) refuse(EFBIG);
  if (fchmod(descriptor(), S_IRUSR | S_IWUSR) != 0 || ftruncate(descriptor(), narrow<off_t>(bytes)) != 0)
    refuse(errno);
  bytes_ = bytes;
  // Closing a copy of the descriptor would drop this process's record locks.
  offer_.emplace(descriptor(), [file = descriptor_](std::uint64_t) { return SizedDescriptor{file}; });
}

SharedFile::SharedFile(const Key& key) : SharedFile(open_file_of(key)) {
  struct stat facts {};
  if (fstat(descriptor(), &facts) != 0) refuse(errno);
  if (!is_file_of(key, facts)) refuse(ESTALE);
  bytes_ = narrow<std::size_t>(facts.st_size);
}

SharedFile::Key SharedFile::key() const {
  struct stat facts {};
  if (fstat(descriptor(), &facts) != 0) refuse(errno);
  return {getpid(), descriptor(), static_cast<std::uint32_t>(facts.st_ino), offer_ ? descriptor_server() : 0};
}

}  // namespace ferry
