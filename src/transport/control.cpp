#include "transport/control.hpp"

#include "runtime/engine.hpp"

namespace ferry::transport {

struct Inbox::Queue {
  RecycledVector<ControlMessage> messages;
  WaitList readers;
  int inboxes = 0;
};

namespace {

struct Header {
  Topic topic;
  std::uint32_t bytes, failed;
};

struct Mailboxes {
  std::unordered_map<Topic, Inbox::Queue, std::hash<Topic>, std::equal_to<>,
                     RecyclingAllocator<std::pair<const Topic, Inbox::Queue>>>
      queues;
  std::unordered_map<Topic, std::function<void(ControlMessage&)>> handlers;
  std::size_t listeners = 0;  // open inboxes, and handlers of topics that are not fixed
};
auto* const mailboxes = new Mailboxes;
Channel* the_channel = nullptr;

void deliver(int peer, const Header& header, std::span<const std::byte> bytes) {
  // GCC 12 copies byte by byte in this vector's constructor, and in ranges::copy.
  ControlMessage message{peer, header.failed != 0, RecycledVector<std::byte>(bytes.size()),
                         peer_of(peer).tables_received};
  std::copy(bytes.begin(), bytes.end(), message.bytes.data());
  if (const auto handler = mailboxes->handlers.find(header.topic); handler != mailboxes->handlers.end()) {
    try {
      return handler->second(message);
    } catch (const std::exception& error) {
      return say(error.what());  // an operation that needed the message fails when it misses its effect
    }
  }
  Inbox::Queue& queue = mailboxes->queues[header.topic];
  queue.messages.push_back(std::move(message));
  queue.readers.wake();
}

std::size_t deliver_whole_messages(int peer, std::span<const std::byte> bytes) {
  Reader in(bytes);
  while (in.left() >= sizeof(Header) && in.left() - sizeof(Header) >= Reader(in).get<Header>().bytes) {
    const auto header = in.get<Header>();
    deliver(peer, header, in.get_bytes(header.bytes));
  }
  return bytes.size() - in.left();
}

void write_message(Bytes& to, const OperationContext* op, Topic topic, std::span<const std::byte> head,
                   std::span<const std::byte> rest = {}) {
  const bool failed = op != nullptr && op->failed();
  const Header header{topic,
                      narrow<std::uint32_t>(head.size() + rest.size() + (failed ? sizeof(ErrorNotice) : 0)),
                      failed ? 1U : 0U};
  to.resize(to.size() + sizeof header + header.bytes);
  std::byte* next = to.data() + to.size() - sizeof header - header.bytes;
  const auto put = [&](std::span<const std::byte> part) { next = std::copy(part.begin(), part.end(), next); };
  put(bytes_of(header));
  if (failed) put(bytes_of(op->notice()));
  put(head);
  put(rest);
}

void look_for_dead_peers() {
  static Ticks last = 0;
  if (ticks() - last < tuning::roll_call_period) return;
  last = ticks();
  if (!the_channel->take_roll_call()) return;
  for (auto& [topic, queue] : mailboxes->queues) queue.readers.wake();
}

// It reads as zeros, whatever was expected, so the reader takes its steps as after any failure.
ControlMessage message_of_dead_peer(int peer) {
  constexpr std::size_t longest_body = 128;
  ControlMessage message{peer, true, RecycledVector<std::byte>(sizeof(ErrorNotice) + longest_body), nullptr};
  const ErrorNotice notice = notice_of_death(peer);
  std::ranges::copy(bytes_of(notice), message.bytes.begin());
  return message;
}

}  // namespace

void open_channel(const Job& job) {
  the_channel = new Channel(job, deliver_whole_messages);
  flush_control_messages = [] {
    if (the_channel->sending()) complaining([] { the_channel->flush(); });
  };
}

void close_channel() {
  flush_control_messages = nullptr;
  delete std::exchange(the_channel, nullptr);
}

Channel& channel() { return *the_channel; }

// A peer on this node may be late because it waits for one of the host MPI's messages, so that is polled
// now and then even if it brings no control message.
void listen() {
  static unsigned rounds = 0;
  const bool expecting = mailboxes->listeners > 0;
  const bool thorough = current_round == Round::thorough;
  if (the_channel == nullptr || (!expecting && current_round == Round::normal && quiet())) return;
  channel().read_rings();
  const bool is_due = ++rounds % tuning::rounds_per_idle_host_poll == 0 || thorough;
  if (is_due) look_for_dead_peers();
  if (may_call_mpi() && (is_due || channel().packet_has_come() ||
                         (expecting && (!engine().job.on_one_node() || unanswered_tickets > 1 ||
                                        rounds % tuning::rounds_per_host_poll == 0))))
    channel().read_packets();
}

void hear_all() {
  channel().read_rings();
  if (channel().packet_has_come()) channel().read_packets();
}

ErrorNotice notice_of_death(int peer) { return ErrorNotice::of(peer, "its process has ended"); }

void read_packets() noexcept {
  complaining([] { channel().read_packets(); });
}

void send_in_parts(const OperationContext* op, int peer, Topic topic, std::span<const std::byte> head,
                   std::span<const std::byte> rest, bool in_burst) {
  if (peer == engine().job.rank()) {
    Bytes message;
    write_message(message, op, topic, head, rest);
    deliver_whole_messages(peer, message);
    return;
  }
  write_message(channel().outgoing(peer), op, topic, head, rest);
  channel().written(peer, op == nullptr ? Doorbell::work : Doorbell::answers, in_burst);
}

std::uint64_t send_synchronously(const OperationContext& op, int peer, Topic topic,
                                 std::span<const std::byte> body) {
  Bytes message;
  write_message(message, &op, topic, body);
  return channel().send_synchronously(peer, std::move(message));
}

void subscribe(Topic topic, std::function<void(ControlMessage&)> handler) {
  const std::size_t before = mailboxes->handlers.size();
  mailboxes->handlers.erase(topic);
  if (handler) mailboxes->handlers.emplace(topic, std::move(handler));
  if (topic >> 63U != 0) mailboxes->listeners += mailboxes->handlers.size() - before;
}

Inbox::Inbox(Topic topic) : topic_(topic), queue_(mailboxes->queues[topic]), place_(queue_.readers) {
  ++queue_.inboxes;
  ++mailboxes->listeners;
}

Inbox::~Inbox() {
  place_.reset();
  --mailboxes->listeners;
  if (--queue_.inboxes == 0 && queue_.messages.empty()) mailboxes->queues.erase(topic_);
}

bool Inbox::Arrival::await_ready() noexcept {
  const auto& messages = inbox_.queue_.messages;
  for (index_ = 0; index_ < messages.size(); ++index_) {
    if (messages[index_].peer == peer_) return true;
  }
  return the_channel->has_died(peer_) || inbox_.place_->wait();
}

ControlMessage Inbox::Arrival::await_resume() {
  auto& messages = inbox_.queue_.messages;
  const bool came = index_ < messages.size();
  ControlMessage message = came ? std::move(messages[index_]) : message_of_dead_peer(peer_);
  if (came) messages.erase(messages.begin() + narrow<std::ptrdiff_t>(index_));
  if (message.failed) op_.fail(Reader(message.bytes).get<ErrorNotice>());
  return message;
}

bool Inbox::has_empty_message(OperationContext& op) {
  for (const ControlMessage& message : queue_.messages) {
    if (message.body().left() > 0) continue;
    if (message.failed) op.fail(Reader(message.bytes).get<ErrorNotice>());
    queue_.messages.clear();
    return true;
  }
  return place_->wait();
}

}  // namespace ferry::transport
