#include "gpu/platform.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <optional>

#include "gpu/driver.hpp"

namespace ferry::gpu {
namespace {

bool count_devices() {
  int count = 0;
  return driver().cuInit(0) == CUDA_SUCCESS && driver().cuDeviceGetCount(&count) == CUDA_SUCCESS && count > 0;
}

std::optional<bool> count_devices_in_child() {
  std::array<int, 2> pipe_ends{};
  if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0) return std::nullopt;
  bool found = false;
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    found = count_devices();
    _exit(write(pipe_ends[1], &found, 1) == 1 ? 0 : 1);
  }
  close(pipe_ends[1]);
  ssize_t got = 0;
  do {
    got = read(pipe_ends[0], &found, 1);
  } while (got < 0 && errno == EINTR);
  close(pipe_ends[0]);
  if (child > 0) waitpid(child, nullptr, 0);
  return got == 1 ? std::optional(found) : std::nullopt;
}

}  // namespace

bool driver_installed() { return load_driver() != nullptr; }

bool driver_in_use() {
  static std::atomic<bool> seen{false};
  if (seen.load(std::memory_order_relaxed)) return true;
  int count = 0;
  if (!driver_installed() || driver().cuDeviceGetCount(&count) != CUDA_SUCCESS) return false;
  seen = true;
  return true;
}

bool gpu_available() {
  if (!driver_installed()) return false;
  if (driver_in_use()) return count_devices();
  const auto answer = count_devices_in_child();
  return answer ? *answer : count_devices();
}

void ignore_graph_captures() {
  auto mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver().cuThreadExchangeStreamCaptureMode(&mode);
}

}  // namespace ferry::gpu
