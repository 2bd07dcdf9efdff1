#include "team/alarm.hpp"

#include <algorithm>

namespace ferry::team {
namespace {

struct Heard {
  std::uint64_t team;
  std::pair<std::uint64_t, std::uint64_t> when;
  bool reported;
};

// The host MPI writes a team's id, which is never 0, a number and a start.
std::array<std::uint64_t, 3> inbox{};
MPI_Request listener = MPI_REQUEST_NULL;
auto* const alarms_heard = new std::vector<Heard>;
std::atomic<bool> any_heard{false};

}  // namespace

bool alarm_has_come() { return std::atomic_ref(inbox[0]).load() != 0; }

void collect_alarms() {
  for (int arrived = listener != MPI_REQUEST_NULL ? 1 : 0; arrived != 0;) {
    check_mpi(PMPI_Test(&listener, &arrived, MPI_STATUS_IGNORE));
    if (arrived == 0) break;
    alarms_heard->push_back({inbox[0], {inbox[1], inbox[2]}, false});
    any_heard = true;
    inbox = {};
    check_mpi(PMPI_Start(&listener));
  }
}

void listen_for_alarms(const route::Job& job) {
  check_mpi(PMPI_Recv_init(inbox.data(), sizeof inbox, MPI_BYTE, MPI_ANY_SOURCE, route::Channel::alarm_tag,
                           job.control(), &listener));
  check_mpi(PMPI_Start(&listener));
}

void stop_listening_for_alarms() {
  if (listener == MPI_REQUEST_NULL) return;
  collect_alarms();
  PMPI_Cancel(&listener);
  PMPI_Wait(&listener, MPI_STATUS_IGNORE);
  PMPI_Request_free(&listener);
}

Alarm::Alarm(const Occasion& occasion)
    : deadline_(std::chrono::steady_clock::now() + std::chrono::seconds(60)) {
  Team* const team = occasion.team;
  if (team == nullptr) return;
  words_ =
      std::make_unique<std::array<std::uint64_t, 3>>(std::array{team->id(), occasion.number, occasion.start});
  for (int member = 0; member < team->size(); ++member) {
    if (member == team->me()) continue;
    check_mpi(PMPI_Issend(words_->data(), sizeof *words_, MPI_BYTE, team->job_rank(member),
                          route::Channel::alarm_tag, message::engine().job().control(),
                          &sends_.emplace_back(MPI_REQUEST_NULL)));
  }
}

// The deadline is for a member that makes no MPI call, or has no helper to collect several alarms.
bool Alarm::delivered() {
  if (sends_.empty()) return true;
  collect_alarms();
  int done = 0;
  check_mpi(PMPI_Testall(narrow<int>(sends_.size()), sends_.data(), &done, MPI_STATUSES_IGNORE));
  if (done == 0 && std::chrono::steady_clock::now() < deadline_) return false;
  for (MPI_Request& send : sends_) {
    if (send != MPI_REQUEST_NULL) PMPI_Request_free(&send);
  }
  static auto* const still_sending = new std::vector<decltype(words_)>;
  if (done == 0) still_sending->push_back(std::move(words_));
  sends_.clear();
  return true;
}

void heed_alarms(const Occasion& occasion) {
  if (occasion.team == nullptr || (!alarm_has_come() && !any_heard)) return;
  const message::Engine::Lock lock(message::engine());
  collect_alarms();
  bool failed = false;
  const std::pair now{occasion.number, occasion.start};
  std::erase_if(*alarms_heard, [&](Heard& heard) {
    if (heard.team != occasion.team->id() || heard.when > now) return false;
    const bool was_reported = std::exchange(heard.reported, true);
    failed = failed || !was_reported || heard.when == now;
    return heard.when == now;
  });
  any_heard = !alarms_heard->empty();
  if (failed) throw Error(Fault::peer, "this collective, or an earlier one, failed on another rank");
}

}  // namespace ferry::team
