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

// The same process number may name another process in another container: look before opening.
int open_file_of(const SharedFile::Key& key) {
  const auto path = fmt::format("/proc/{}/fd/{}", key.process, key.descriptor);
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) refuse(errno);
  if (!S_ISREG(facts.st_mode) || facts.st_nlink != 0 || facts.st_ino != key.inode) refuse(ESTALE);
  return open(path.c_str(), O_RDWR | O_CLOEXEC);
}

}  // namespace

SharedFile::SharedFile(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) refuse(errno);
}

SharedFile::SharedFile(const std::string& label, std::size_t bytes)
    : SharedFile(memfd_create(label.c_str(), MFD_CLOEXEC)) {
  // Growing past the limit on file sizes would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) refuse(EFBIG);
  if (fchmod(descriptor_, S_IRUSR | S_IWUSR) != 0 || ftruncate(descriptor_, narrow<off_t>(bytes)) != 0)
    refuse(errno);
  bytes_ = bytes;
}

SharedFile::SharedFile(const Key& key) : SharedFile(open_file_of(key)) {
  struct stat facts {};
  if (fstat(descriptor_, &facts) != 0) refuse(errno);
  bytes_ = narrow<std::size_t>(facts.st_size);
}

SharedFile::~SharedFile() { close(descriptor_); }

SharedFile::Key SharedFile::key() const {
  struct stat facts {};
  if (fstat(descriptor_, &facts) != 0) refuse(errno);
  return {getpid(), descriptor_, facts.st_ino};
}

}  // namespace ferry
