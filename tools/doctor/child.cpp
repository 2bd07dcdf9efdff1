#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <utility>

#include "support/log.hpp"

namespace ferry::doctor {
namespace {

[[noreturn]] void live_as_child(const std::function<int(int)>& work, int descriptor) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
  try {
    std::exit(work(descriptor));  // MPICH 5 takes leave of its launcher in an exit handler
  } catch (const std::exception& error) {
    say(error.what());
    _exit(1);
  }
}

}  // namespace

Child::Child(const std::function<int(int)>& work) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  std::fflush(nullptr);
  id_ = fork();
  const int cause = errno;
  if (id_ <= 0) close(ends[0]);
  if (id_ == 0) live_as_child(work, ends[1]);
  close(ends[1]);
  if (id_ < 0) throw std::system_error(cause, std::generic_category(), "fork");
  pipe_ = ends[0];
}

Child::~Child() {
  if (id_ > 0) end();
  close(pipe_);
}

bool Child::has_exited() const {
  siginfo_t facts{};
  return waitid(P_PID, static_cast<id_t>(id_), &facts, WEXITED | WNOHANG | WNOWAIT) != 0 || facts.si_pid != 0;
}

// The pipe alone does not tell: a daemon that the child has started may hold it open.
Reading Child::listen(std::chrono::steady_clock::time_point deadline) {
  constexpr std::chrono::milliseconds glance(10);
  while (std::chrono::steady_clock::now() < deadline) {
    const bool exited = has_exited();
    const Reading reading = read_more(pipe_, heard_, glance);
    if (reading == Reading::more) return reading;
    if (exited) return Reading::ended;
    if (reading == Reading::ended) poll(nullptr, 0, glance.count());
  }
  return Reading::timed_out;
}

// A process that is stuck in a driver survives even SIGKILL, so the wait is bounded.
std::string Child::end() {
  kill(id_, SIGKILL);
  for (int tries = 0; tries < 200 && !has_exited(); ++tries) poll(nullptr, 0, 10);
  int status = 0;
  if (waitpid(std::exchange(id_, 0), &status, WNOHANG) <= 0) return "stuck in the kernel";
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : "exit status " + std::to_string(WEXITSTATUS(status));
}

void write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written < 0 && errno != EINTR) return;
    if (written > 0) text.remove_prefix(static_cast<std::size_t>(written));
  }
}

}  // namespace ferry::doctor
