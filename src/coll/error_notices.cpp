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

// On a node it is enough that the notice is in the ring. The deadline is for a member elsewhere that makes no
// MPI call, or has yet to read an earlier packet, and so will look for this one.
Task<> send_error_notices(Collective& op) {
  if (op.id.communicator == 0) co_return;
  const Job& job = engine().job;
  std::uint64_t last = 0;
  std::vector<int> on_node;
  for (int member = 0; member < op.group().size(); ++member) {
    const int rank = op.group().job_rank(member);
    if (!job.is_local(rank)) {
      last = transport::send_synchronously(op, rank, topics::failed_collective, bytes_of(op.id));
    } else if (member != op.group().me()) {
      transport::send(&op, on_node.emplace_back(rank), topics::failed_collective, bytes_of(op.id));
    }
  }
  transport::Channel& channel = transport::channel();
  const auto deadline = std::chrono::steady_clock::now() + tuning::error_notice_patience;
  co_await Until([&] {
    const bool sent = channel.delivered(last) &&
                      std::ranges::none_of(on_node, [&](int rank) { return channel.sending_to(rank); });
    return sent || std::chrono::steady_clock::now() > deadline;
  });
  for (const int rank : on_node) ++job.node().state_of(rank).error_notices;
}

void check_error_notices(const CallId& id) {
  static constinit std::atomic<std::uint64_t> notices_read{0};
  const std::uint64_t notices_sent = engine().job.node().own().error_notices;
  if (id.communicator == 0 ||
      (notices_sent == notices_read && !transport::channel().packet_has_come() && !any_notice_heard))
    return;
  const Lock lock;
  transport::hear_all();
  notices_read = notices_sent;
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
