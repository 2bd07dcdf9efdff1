// Most of a program's messages have host memory at both ends, and must cost next to nothing. So a receive
// into a host array, and a persistent send from host memory, is only noted in its request, under no lock. It
// becomes an operation if a ticket comes, or if the user does anything with it but complete it.
#pragma once
#include "p2p/point_to_point.hpp"
#include "p2p/receive_buffer.hpp"
#include "p2p/send_queue.hpp"
#include "p2p/unexpected_queue.hpp"

namespace ferry::p2p {

inline void post_in_host_mpi(HostMessage& message, const Data& target, const Envelope& from) {
  pass_on(FERRY_LARGE(PMPI_Irecv)(target.writable(), host_count(target.count), target.type, from.rank,
                                  from.tag, from.comm, &message.request));
}
bool post_unless_probed(HostMessage& message, const Data& target, const Envelope& from);

// For a buffer that `is_host_array`. Returns false, having done nothing, if a probe may have taken the
// message.
[[gnu::always_inline]] inline bool post_host_receive(Request& request, Data data, std::size_t bytes,
                                                     const Envelope& from) {
  static_assert(compat::short_element_bytes == transport::ticket_bytes);
  HostMessage& message = request.message;
  message.start = data.writable();
  message.capacity = bytes;
  if (bytes < transport::ticket_bytes)
    data = compat::overruns_receives ? Data{message.landing.data(), 2, compat::short_element()}
                                     : Data{message.landing.data(), compat::short_room};
  message.first_byte = static_cast<std::byte*>(data.writable());
  wipe_stale_ticket(message.first_byte);
  if (bytes >= transport::ticket_bytes)
    std::memcpy(message.landing.data(), message.start, transport::ticket_bytes);
  if (!engine().user_threads && unexpected_queue().empty()) {
    post_in_host_mpi(message, data, from);
  } else if (!post_unless_probed(message, data, from)) {
    return false;
  }
  message.stage.store(HostMessage::Stage::watched, std::memory_order_release);
  tell_helper(Doorbell::matching);
  return true;
}
// Returns false, having done nothing, if it would overtake a queued send.
bool post_host_send(Request& request, Mode mode, const Data& data, const Envelope& to);

inline bool is_host_message(const Request& request) {
  return request.message.stage.load(std::memory_order_acquire) != HostMessage::Stage::none;
}

// Returns the stage that it had, which is `watched` if this thread now holds it.
HostMessage::Stage hold(HostMessage& message);
// For a receive that this thread holds, and that has ended with a ticket or an error.
void hand_over_ended(Request& request);

// Asks the host MPI about one. After `ended`, it has its status, and the user's array has the data.
enum class HostProgress { pending, ended, has_operation };
[[gnu::always_inline]] inline HostProgress test_host_message(Request& request) {
  using Stage = HostMessage::Stage;
  HostMessage& message = request.message;
  Stage stage = Stage::watched;
  if (!message.stage.compare_exchange_strong(stage, Stage::held)) stage = hold(message);
  if (stage == Stage::none) return HostProgress::has_operation;
  if (stage == Stage::ended) return HostProgress::ended;
  int done = 0;
  message.code = test_receive(&message.request, &done, &message.status);
  if (done == 0 && message.code == MPI_SUCCESS) {
    message.stage.store(stage, std::memory_order_release);
    return HostProgress::pending;
  }
  if (stage == Stage::watched) {
    const std::size_t sent = received_bytes(message.status);
    if (message.code != MPI_SUCCESS || sent > message.capacity ||
        (sent == transport::ticket_bytes && begins_with_secret(message.first_byte))) {
      hand_over_ended(request);
      return HostProgress::has_operation;
    }
    if (message.first_byte != message.start && sent > 0) std::memcpy(message.start, message.first_byte, sent);
  }
  message.stage.store(Stage::ended, std::memory_order_relaxed);
  return HostProgress::ended;
}

// The rest needs the lock.
// Gives a request its operation, if it is a host message.
void make_operation_of(Request& request);
// The service that looks for tickets in them.
void watch_host_messages();

}  // namespace ferry::p2p
