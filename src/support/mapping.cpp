#include "support/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "support/text.hpp"

namespace ferry {

std::size_t page_bytes() { return static_cast<std::size_t>(getpagesize()); }

Mapping::Mapping(std::size_t bytes, int file) {
  const int flags = MAP_NORESERVE | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  if (start == MAP_FAILED) {
    const auto cause = std::generic_category().message(errno);
    throw Error(errno == ENOMEM ? Fault::memory : Fault::resource,
                "cannot map " + size_text(bytes) + " of host memory: " + cause);
  }
  // Where pages have 64 KiB, a huge one has 512 MiB, which a single ticket would make the system clear.
  if (file < 0 && page_bytes() > 4 * KiB) madvise(start, bytes, MADV_NOHUGEPAGE);
  start_ = address_of(start);
  bytes_ = bytes;
}

Mapping::~Mapping() {
  if (start_ != 0) munmap(pointer_to(start_), bytes_);
}

}  // namespace ferry
