#include "runtime/doorbell.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace ferry {

void Doorbell::ring() {
  if (word_.exchange(rung) != rung) syscall(SYS_futex, &word_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

// The wish stands while the helper looks round, so that it misses nothing between two sleeps.
bool Doorbell::sleep(std::chrono::microseconds length, std::uint32_t wanted) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(length);
  const timespec limit{seconds.count(), std::chrono::nanoseconds(length - seconds).count()};
  std::uint32_t seen = word_.load();
  if (seen != rung && word_.compare_exchange_strong(seen, wanted))
    syscall(SYS_futex, &word_, FUTEX_WAIT, wanted, &limit, nullptr, 0);
  seen = rung;
  return word_.compare_exchange_strong(seen, 0);
}

}  // namespace ferry
