#include "coll/team.hpp"

#include <chrono>

#include "transport/control.hpp"

namespace ferry::coll {
namespace {

// "Launch the calls up to `until` in the host MPI", and the answer, "I will, for those that I have not made".
struct LaunchRequest {
  Topic communicator;
  std::uint64_t until;
  std::uint64_t is_answer, calls_made;
};

void hear_launch_request(transport::ControlMessage& message) {
  const auto request = message.body().get<LaunchRequest>();
  Communicator* const communicator = Communicator::with_id(request.communicator);
  if (communicator == nullptr) return;
  Team& team = *team_of(*communicator);
  if (request.is_answer == 0) {
    team.launch_until = std::max(team.launch_until, request.until);
    const LaunchRequest answer{request.communicator, request.until, 1, communicator->calls()};
    transport::send(nullptr, message.peer, topics::launch_request, bytes_of(answer));
  } else if (request.until > team.promised_until ||
             (request.until == team.promised_until && request.calls_made < team.promised_after)) {
    team.promised_after = request.calls_made;
    team.promised_until = request.until;
  }
}

void ask_to_launch(Communicator& communicator) {
  Group& group = *communicator.group();
  const LaunchRequest request{communicator.id(), communicator.calls(), 0, 0};
  for (int member = 0; member < group.size(); ++member) {
    if (member != group.me())
      transport::send(nullptr, group.job_rank(member), topics::launch_request, bytes_of(request));
  }
}

}  // namespace

std::shared_ptr<Team> team_of(Communicator& communicator) {
  if (!communicator.team_owner) {
    communicator.team_owner = std::make_shared<Team>();
    communicator.team = communicator.team_owner.get();
  }
  return std::static_pointer_cast<Team>(communicator.team_owner);
}

bool launches_pending(const Communicator& communicator) {
  const auto* const team = static_cast<const Team*>(communicator.team.load());
  return team != nullptr && !team->launches.empty();
}

void LaunchReminder::poll(Topic communicator) {
  const auto now = std::chrono::steady_clock::now();
  if (!due_) due_ = now + patience_;
  if (now < *due_ || communicator == 0) return;
  if (Communicator* const known = Communicator::with_id(communicator)) ask_to_launch(*known);
  due_ = now + (patience_ *= 2);
}

void await_launches(MPI_Comm comm, bool may_block) {
  Communicator* const communicator = Communicator::if_known(comm);
  if (communicator == nullptr || !launches_pending(*communicator)) return;
  const Lock lock;
  LaunchReminder reminder;
  drive([&] {
    if (!may_block) reminder.poll(communicator->id());
    return !launches_pending(*communicator);
  });
}

void listen_for_launch_requests() { transport::subscribe(topics::launch_request, hear_launch_request); }

}  // namespace ferry::coll
