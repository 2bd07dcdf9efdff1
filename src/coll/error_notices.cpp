#include "coll/error_notices.hpp"

#include "transport/control.hpp"

namespace ferry::coll {
namespace {

struct HeardNotice {
  CallId id;
  ErrorNotice notice;
  bool reported = false;
};

auto* const notices_heard = new std::vector<HeardNotice>;
constinit std::atomic<bool> any_notice_heard{false};

}  // namespace

void listen_for_error_notices() {
  transport::subscribe(topics::failed_collective, [](transport::ControlMessage& message) {
    notices_heard->push_back({message.body().get<CallId>(), Reader(message.bytes).get<ErrorNotice>()});
    any_notice_heard = true;
  });
}

// The deadline is for a member that makes no MPI call, or has no helper to take several notices.
Task<> send_error_notices(Collective& op) {
  if (op.id.communicator == 0) co_return;
  std::uint64_t last = 0;
  for (int member = 0; member < op.group().size(); ++member) {
    if (member != op.group().me())
      last = transport::send_synchronously(op, op.group().job_rank(member), topics::failed_collective,
                                           bytes_of(op.id));
  }
  const auto deadline = std::chrono::steady_clock::now() + tuning::error_notice_patience;
  co_await Until(
      [&] { return transport::channel().delivered(last) || std::chrono::steady_clock::now() > deadline; });
}

void check_error_notices(const CallId& id) {
  if (id.communicator == 0 || (!transport::channel().packet_has_come() && !any_notice_heard)) return;
  const Lock lock;
  transport::channel().read_packets();
  OperationContext outcome;
  const std::pair now{id.number, id.start};
  std::erase_if(*notices_heard, [&](HeardNotice& heard) {
    const std::pair when{heard.id.number, heard.id.start};
    if (heard.id.communicator != id.communicator || when > now) return false;
    if (!std::exchange(heard.reported, true) || when == now) outcome.fail(heard.notice);
    return when == now;
  });
  any_notice_heard = !notices_heard->empty();
  outcome.throw_if_failed();
}

}  // namespace ferry::coll
