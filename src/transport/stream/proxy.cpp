#include "transport/stream/proxy.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include <condition_variable>
#include <set>

#include "runtime/engine.hpp"
#include "support/process.hpp"
#include "transport/channel.hpp"

namespace ferry::transport {

class Proxy : Immovable {
 public:
  Proxy(SlotEndPtr own, int peer, int own_tag, std::size_t bytes, bool repeats)
      : tag(own_tag),
        sends(own && !own->writes()),
        end_(std::move(own)),
        sink_(end_ ? 0 : bytes),
        peer_(peer),
        bytes_(narrow<int>(bytes)),
        repeats_(repeats) {}

  // Returns whether anything has moved.
  bool poll() {
    if (request_ == MPI_REQUEST_NULL) return sends ? post_send() : post_receive();
    int done = 0;
    MPI_Status status;
    if (PMPI_Test(&request_, &done, &status) != MPI_SUCCESS) return fail();
    if (done == 0) return false;
    is_over = is_last_ || !repeats_;
    sends ? end_->set_flags(false) : deliver(received_bytes(status));
    return true;
  }

  // Its memory is never used again, since a send may still read it.
  void cancel() {
    if (request_ == MPI_REQUEST_NULL) return;
    if (!sends) PMPI_Cancel(&request_);
    sends ? PMPI_Request_free(&request_) : PMPI_Wait(&request_, MPI_STATUS_IGNORE);
    if (sends) std::ignore = end_.release();
  }

  const int tag;
  const bool sends;
  bool is_over = false;

 private:
  // A writer that does not repeat lets go once it has filled the slot, perhaps before every flag shows that.
  bool is_left() const {
    return end_->any_counterpart(
        [&](PartyView party) { return party.stopped() != Stop::no || (repeats_ && party.released()); });
  }

  // It is synchronous, so that the tag stays taken until the reader has the data.
  bool post_send() {
    const bool left = is_left();
    is_last_ = !end_->may_go_on() || end_->writer().stopped() == Stop::failed;
    if (is_last_ && !left) return is_last_ = false;
    return PMPI_Issend(pointer_to(end_->data), is_last_ ? 0 : bytes_, MPI_BYTE, peer_, tag, control_,
                       &request_) == MPI_SUCCESS ||
           fail();
  }

  bool post_receive() {
    if (end_ && !end_->may_go_on() && !is_left()) return false;
    if (end_ && is_left()) {
      sink_.resize(end_->shape.bytes);
      end_.reset();
    }
    return PMPI_Irecv(end_ ? pointer_to(end_->data) : sink_.data(), bytes_, MPI_BYTE, peer_, tag, control_,
                      &request_) == MPI_SUCCESS ||
           fail();
  }

  void deliver(std::size_t bytes) {
    is_over = is_over || bytes == 0;
    if (!end_ || (bytes == 0 && repeats_)) return;
    if (bytes == 0) return end_->own().stop(Stop::failed);
    end_->set_flags(true);
    if (!repeats_) end_->own().mark_ended(end_->segments());
  }

  bool fail() {
    if (end_) end_->own().stop(Stop::failed);
    return is_over = true;
  }

  SlotEndPtr end_;
  std::vector<std::byte> sink_;
  MPI_Comm control_ = engine().job.control();
  MPI_Request request_ = MPI_REQUEST_NULL;
  int peer_, bytes_;
  bool repeats_, is_last_ = false;
};

namespace {

class Proxies {
 public:
  int take_tag() {
    const std::lock_guard lock(mutex_);
    const int first = first_proxy_tag(engine().job);
    const int tags = engine().job.largest_tag() - first;
    if (std::cmp_greater_equal(tags_.size(), tags))
      throw Error(Fault::resource, "too many enqueued messages are in flight");
    while (!tags_.insert(first + (last_tag_ = (last_tag_ + 1) % tags)).second) continue;
    return first + last_tag_;
  }

  void give_back(int tag) {
    const std::lock_guard lock(mutex_);
    tags_.erase(tag);
  }

  void add(std::unique_ptr<Proxy> proxy) {
    const std::lock_guard lock(mutex_);
    added_.push_back(std::move(proxy));
    const SignalsBlocked blocked;
    if (!thread_.joinable() && !stopped) thread_ = std::thread([this] { run(); });
    wake_.notify_one();
  }

  void stop() {
    std::unique_lock lock(mutex_);
    stopped = true;
    wake_.notify_one();
    lock.unlock();
    if (thread_.joinable()) thread_.join();
  }

  // For one thread at a time.
  bool poll() {
    std::unique_lock lock(mutex_);
    std::ranges::move(added_, std::back_inserter(all_));
    added_.clear();
    lock.unlock();
    bool moved = false;
    std::erase_if(all_, [&](const std::unique_ptr<Proxy>& proxy) {
      while (!proxy->is_over && proxy->poll()) moved = true;
      if (proxy->is_over && proxy->sends) give_back(proxy->tag);
      return proxy->is_over;
    });
    return moved;
  }

  void close() {
    stop();
    poll();
    for (const std::unique_ptr<Proxy>& proxy : std::exchange(all_, {})) proxy->cancel();
    stopped = false;
  }

  bool stopped = false;

 private:
  void run() {
    pthread_setname_np(pthread_self(), "ferry-proxy");
    prctl(PR_SET_TIMERSLACK, 5000UL);
    for (auto last_move = std::chrono::steady_clock::now();;) {
      const auto now = std::chrono::steady_clock::now();
      complaining([&] { last_move = poll() ? now : last_move; });
      std::unique_lock lock(mutex_);
      const auto has_news = [&] { return stopped || !added_.empty(); };
      const auto nap = std::clamp<std::chrono::nanoseconds>((now - last_move) / tuning::quiet_per_proxy_nap,
                                                            tuning::shortest_proxy_nap, tuning::longest_nap);
      all_.empty() ? wake_.wait(lock, has_news) : static_cast<void>(wake_.wait_for(lock, nap, has_news));
      if (stopped) return;
      if (!added_.empty()) last_move = std::chrono::steady_clock::now();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::unique_ptr<Proxy>> added_, all_;
  std::set<int> tags_;
  int last_tag_ = 0;
  std::thread thread_;
};

auto* const proxies = new Proxies;

}  // namespace

OutgoingProxy::OutgoingProxy(SlotEndPtr end, int peer) {
  const SlotShape shape = end->shape;
  proxy_ = std::make_unique<Proxy>(std::move(end), peer, proxies->take_tag(), shape.bytes, shape.repeats);
}

OutgoingProxy::OutgoingProxy(OutgoingProxy&&) noexcept = default;

OutgoingProxy::~OutgoingProxy() {
  if (proxy_) proxies->give_back(proxy_->tag);
}

int OutgoingProxy::tag() const { return proxy_->tag; }

void OutgoingProxy::start() { proxies->add(std::move(proxy_)); }

IncomingSlot IncomingSlot::take(gpu::Context& context, std::size_t bytes, bool repeats) {
  NewSlot slot = take_slot(context, {bytes, 1, repeats});
  if (!slot.end) return {};
  SlotEndPtr reader =
      open_slot(engine().job.rank(), {}, {slot.end->shape.token, bytes, slot.place, 0, 0, 0}, &context);
  return {std::move(slot.end), std::move(reader)};
}

SlotEndPtr IncomingSlot::start(int peer, const SlotName& name) {
  if (reader) reader->peers.back() = peer;
  proxies->add(std::make_unique<Proxy>(std::move(writer), peer, name.tag, name.bytes, name.repeats != 0));
  return std::move(reader);
}

void stop_proxy_thread() { proxies->stop(); }

void serve_proxies() {
  if (proxies->stopped && may_call_mpi() && proxies->poll()) ++steps_taken;
}

void close_proxies() { proxies->close(); }

}  // namespace ferry::transport
