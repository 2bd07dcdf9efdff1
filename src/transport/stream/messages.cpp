#include "transport/stream/messages.hpp"

#include "gpu/pinned_pool.hpp"
#include "runtime/engine.hpp"
#include "runtime/late_failures.hpp"
#include "support/settings.hpp"
#include "transport/data_wait.hpp"

namespace ferry::transport {
namespace {

SlotName name_in(const Ticket& ticket) {
  return {ticket.topic, ticket.bytes, ticket.slot, 0, ticket.captured, ticket.chunk_tag};
}

// The copy is to be made now, behind what the stream holds.
void wait_for_stream(OperationContext& op, const Destination& to, const char* why) {
  if (!to.stream) return;
  op.attempt([&] {
    check_reach(*to.stream);
    refuse_to_enqueue(*to.stream, why);
    op.dependency.add(to.stream->handle(), to.stream->context(), false);
  });
}

// Returns whether it has taken the end.
bool queue_get(OperationContext& op, SlotEndPtr& end, const Destination& to) {
  std::optional<gpu::SlotCopy> copy;
  op.attempt([&] {
    check_reach(*to.stream);
    if (end->context == &to.stream->context()) copy = slot_copy_for(to.buffer, *end->context);
  });
  if (!copy) return false;
  end->communicator = to.communicator;
  queue_copy(*to.stream, *copy, to.buffer, std::move(end), to.bytes);
  call_burst.launch_at_exit();
  return true;
}

Task<> copy_from_slot(OperationContext& op, const SlotEnd& end, int sender, const Destination& to) {
  const DataWait wait(sender);
  co_await Until([&] {
    if (end.writer().has_ended(end.segments())) return true;
    if (end.writer().stopped() != Stop::no) op.fail(ErrorNotice{sender});
    if (channel().has_died(sender)) op.fail(notice_of_death(sender));
    op.attempt([&] { wait.check(); });
    return op.failed();
  });
  const layout::Buffer slot = end.buffer();
  Task<> copy = op.copy({slot}, {to.buffer}, to.bytes);
  co_await copy;
}

Task<> copy_from_proxy(OperationContext& op, const Ticket& ticket, const Destination& to) {
  staging::Block block = staging::Block::or_sink(op, ticket.bytes, staging::gpu_context_of(to.buffer));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Status status = empty_status();
  check_mpi(PMPI_Irecv(pointer_to(block.start()), narrow<int>(ticket.bytes), MPI_BYTE, ticket.sender,
                       ticket.chunk_tag, engine().job.control(), &request));
  co_await Until([&] { return op.has_ended(request, &status); });
  if (!op.failed() && received_bytes(status) == 0) op.fail(ErrorNotice{ticket.sender});
  const std::optional<gpu::UserStream> no_stream;
  Task<> copy = receive_from_block(op, std::move(block), {to.buffer, to.bytes, no_stream, 0});
  co_await copy;
}

}  // namespace

// A long receive would need as much room for an ordinary sender's data.
std::optional<gpu::UserStream> stream_for_message(layout::Buffer& buffer, bool receives) {
  if (gpu::enqueued_stream() == gpu::no_stream || !buffer.touches_gpu()) return std::nullopt;
  buffer.bind();
  const gpu::UserStream stream = enqueued_stream_for(*buffer.context());
  gpu::note_stream_of_call(gpu::enqueued_stream());
  const char* why = why_not_enqueue(stream, buffer);
  if (why == nullptr) why = why_not_enqueue(stream);
  if (why == nullptr && receives && !stream.is_capturing() && buffer.bytes() > largest_slot())
    why = "it is longer than a quarter of FERRY_DEVICE_POOL";
  if (why == nullptr) return stream;
  refuse_to_enqueue(stream, why);
  return std::nullopt;
}

struct EnqueuedSend::Answer {
  OperationContext heard;
  Topic communicator = 0;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  bool has_come = false, is_awaited = true;
};

std::unique_ptr<EnqueuedSend> EnqueuedSend::start(const gpu::UserStream& stream, const layout::Buffer& buffer,
                                                  int peer, UserSend user, Topic communicator) {
  auto send = std::make_unique<EnqueuedSend>();
  if (const char* const why = send->put_.queue(stream, buffer, std::span(&peer, 1), communicator)) {
    refuse_to_enqueue(stream, why);
    return nullptr;
  }
  const Job& job = engine().job;
  const SlotName name = send->put_.name_for(0);
  const bool is_answered = user.synchronous || stream.is_capturing();
  send->peer_ = peer;
  send->ticket = {.secret = job.secret(),
                  .topic = name.token,
                  .bytes = name.bytes,
                  .source = {},
                  .pool = gpu::PinnedPool::instance().key(),
                  .sender = job.rank(),
                  .chunk_tag = name.tag,
                  .route = Route::stream,
                  .synchronous = static_cast<std::uint8_t>(is_answered),
                  .slot = name.place,
                  .captured = name.repeats,
                  .tag = user.tag};
  send->ticket.checksum = send->ticket.digest();
  if (!is_answered) return send;
  send->answer_ = std::make_shared<Answer>();
  send->answer_->communicator = communicator;
  if (!user.synchronous && (user.buffered || name.bytes <= settings().eager_limit))
    send->answer_->deadline = std::chrono::steady_clock::now() + tuning::short_capture_patience;
  return send;
}

Task<> EnqueuedSend::await_answer(std::shared_ptr<Answer> answer, Put put, int peer, Topic topic) {
  if (!engine().job.is_local(peer)) co_await mpi_thread();
  Inbox inbox(topic);
  co_await inbox.receive(answer->heard, peer);
  answer->has_come = true;
  if (!answer->heard.failed()) put.hand_over();
  if (answer->heard.failed() && !answer->is_awaited)
    report_late_failure(answer->communicator, answer->heard.error());
}

void EnqueuedSend::posted() {
  if (!answer_) return put_.hand_over();
  spawn(await_answer(answer_, std::move(put_), peer_, ticket.topic));
}

bool EnqueuedSend::is_complete(OperationContext& op) {
  if (answer_ && !op.failed()) {
    if (!answer_->has_come && (!answer_->deadline || std::chrono::steady_clock::now() < *answer_->deadline))
      return false;
    answer_->is_awaited = false;
    op.fail(answer_->heard.error());
  }
  call_burst.launch_at_exit();
  return true;
}

bool answer_enqueued_send(const OperationContext& op, const Ticket& ticket) {
  if (ticket.synchronous == 0) return true;
  send(&op, ticket.sender, ticket.topic, bytes_of(std::byte{1}));
  return !op.failed();
}

void tell_sender(const OperationContext& op, int sender, Topic communicator) {
  if (engine().job.exchanges_tickets_with(sender) && !engine().outlived_world)
    send(&op, sender, topics::late_failure, bytes_of(communicator));
}

Task<> receive_from_slot(OperationContext& op, const Ticket& ticket, Destination to) {
  const SlotName name = name_in(ticket);
  const bool is_local = engine().job.is_local(ticket.sender);
  SlotEndPtr end;
  if (is_local) {
    op.catching(
        [&] { end = open_slot(ticket.sender, ticket.pool, name, staging::gpu_context_of(to.buffer)); });
  } else if (IncomingSlot slot; to.stream) {
    op.attempt([&] { slot = IncomingSlot::take(to.stream->context(), name.bytes, name.repeats != 0); });
    if (slot.reader || name.repeats != 0) end = slot.start(ticket.sender, name);
  }
  if (end && to.stream && queue_get(op, end, to)) co_return;
  wait_for_stream(op, to, "the stream cannot reach the data, or there is no room in FERRY_PINNED_POOL");
  if (end && !op.failed() && to.bytes > 0) co_await copy_from_slot(op, *end, ticket.sender, to);
  if (!end && !is_local && name.repeats == 0) co_await copy_from_proxy(op, ticket, to);
}

Task<> receive_from_block(OperationContext& op, staging::Block block, Destination to) {
  layout::Buffer data;
  SlotEndPtr end;
  op.attempt([&] {
    data = block.view(to.bytes);
    if (to.stream && (block.on_gpu() || data.pinned()))
      end = slot_around(block.start(), to.bytes, false, to.stream->context(), block);
  });
  if (end && queue_get(op, end, to)) co_return;
  wait_for_stream(op, to, "there is no room in FERRY_DEVICE_POOL or FERRY_PINNED_POOL");
  Task<> copy = op.copy({data}, {to.buffer}, to.bytes);
  co_await copy;
}

void listen_for_late_failures() {
  subscribe(topics::late_failure, [](ControlMessage& message) {
    OperationContext heard;
    heard.fail(Reader(message.bytes).get<ErrorNotice>());
    report_late_failure(message.body().get<Topic>(), heard.error());
  });
}

}  // namespace ferry::transport
