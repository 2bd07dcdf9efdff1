// Both ends work the chunks out from the ticket, and each transfer has a tag of its own, so chunks
// need no notes and never mix. The whole payload travels, even if the receiver takes less. A sender
// that has failed sends empty chunks.
#include "route/pipeline.hpp"

#include <algorithm>
#include <list>

#include "gpu/context.hpp"
#include "gpu/host_space.hpp"
#include "gpu/ucx_cache.hpp"
#include "layout/copy.hpp"
#include "route/native.hpp"
#include "support/settings.hpp"

namespace ferry::route {
namespace {

constexpr std::size_t chunks_in_flight = 3;
constexpr std::size_t most_early_starts = 8;
constexpr std::size_t most_senders = 1024;  // far fewer than any MPI has tags

struct Parcel {
  std::size_t position = 0;
  std::size_t bytes = 0;
  Address start = 0;    // what the host MPI is given
  layout::Buffer stop;  // empty if that is the user's buffer itself
  Lease on_device;
  gpu::HostSpace on_host;
  MPI_Request request = MPI_REQUEST_NULL;
  gpu::Completion copy;
};

// A transfer cut short leaves the host MPI with memory that it may still read or write.
auto* const abandoned_parcels = new std::list<Parcel>;

class Pipe : public Leg {
 public:
  Pipe(Links& links, Transfer& transfer) : links_(links), transfer_(transfer), total_(transfer.ticket.bytes) {
    // Each chunk costs the host MPI a rendezvous, which over TCP takes longer than copying 1 MiB does.
    constexpr std::size_t least_worth_cutting = MiB;
    // TCP carries this much without one. So such a tail fills the wait for the last, and shortens the last
    // upload.
    constexpr std::size_t tail_bytes = 60 * KiB;
    const Terms& terms = links.job.terms();
    chunk_bytes_ = transfer.method == Method::native
                       ? narrow<std::size_t>(terms.round_bytes)
                       : std::min(std::max(least_worth_cutting, round_up(total_ / 4, 4 * KiB)),
                                  narrow<std::size_t>(terms.chunk_bytes) / 64 * 64);
    if (transfer.method == Method::pipeline && std::min(total_, chunk_bytes_) > 4 * tail_bytes)
      tail_bytes_ = tail_bytes;
  }

  ~Pipe() override {
    if (std::ranges::any_of(parcels_,
                            [](const Parcel& parcel) { return parcel.request != MPI_REQUEST_NULL; }))
      abandoned_parcels->splice(abandoned_parcels->end(), parcels_);
  }

 protected:
  bool has_more() const { return position_ < total_ && parcels_.size() < chunks_in_flight; }
  std::size_t next_bytes() const {
    const std::size_t left = total_ - position_;
    return std::min(chunk_bytes_, left > tail_bytes_ ? left - tail_bytes_ : left);
  }
  Parcel& next_parcel() {
    Parcel& parcel = parcels_.emplace_back();
    parcel.position = position_;
    parcel.bytes = next_bytes();
    position_ += parcel.bytes;
    return parcel;
  }

  // Finds the parcel its memory, which after a failure is any on the host.
  void place(Parcel& parcel) {
    const layout::Buffer& user = transfer_.buffer;
    transfer_.unless_failed([&] {
      const bool on_gpu =
          transfer_.method == Method::native && user.all_on_gpu() && host_mpi_may_use(user.context());
      const Address direct = on_gpu ? start_for_host_mpi(user) : user.contiguous_on_host();
      if (direct != 0 && parcel.position + parcel.bytes <= user.bytes()) {
        parcel.start = direct + parcel.position;
        if (on_gpu) gpu::check_ucx_cache(parcel.start, parcel.bytes);
        return true;
      }
      if (on_gpu) parcel.on_device = user.context()->pool().take(parcel.bytes);
      if (!parcel.on_device) parcel.on_host = gpu::HostSpace(parcel.bytes, user.touches_gpu());
      parcel.start = parcel.on_device ? parcel.on_device.start() : parcel.on_host.start();
      if (parcel.on_device) gpu::check_ucx_cache(parcel.start, parcel.bytes);
      parcel.stop = {parcel.start, parcel.bytes,
                     parcel.on_device ? user.context()->pool().memory_of(parcel.on_device)
                                      : parcel.on_host.use(user.context())};
      return true;
    });
    if (parcel.start != 0 || transfer_.sending) return;
    parcel.on_host = gpu::HostSpace(parcel.bytes, false);
    parcel.start = parcel.on_host.start();
  }

  void start_copy(Parcel& parcel) {
    if (parcel.stop.bytes() == 0 || parcel.position >= transfer_.buffer.bytes()) return;
    const layout::Place user{transfer_.buffer, parcel.position};
    const layout::Place stop{parcel.stop};
    transfer_.unless_failed([&] {
      layout::copy(transfer_.sending ? user : stop, transfer_.sending ? stop : user,
                   std::min(parcel.bytes, transfer_.buffer.bytes() - parcel.position), parcel.copy);
      return true;
    });
  }

  static bool carried(Parcel& parcel, MPI_Status* status) {
    int done = 0;
    check_mpi(PMPI_Test(&parcel.request, &done, status));
    return done != 0;
  }

  Links& links_;
  Transfer& transfer_;
  std::size_t total_;
  std::size_t chunk_bytes_, tail_bytes_ = 0;
  std::list<Parcel> parcels_;
  std::size_t position_ = 0;
};

// Matched senders share a bound on their memory. Those that start early are bounded by their
// number, so that sends which nobody receives cannot stop the others.
class PipeSender final : public Pipe {
 public:
  PipeSender(Links& links, Transfer& transfer)
      : Pipe(links, transfer), early_(transfer.ticket.under_way != 0) {
    if (!early_) return;
    ++links_.early_starts;
    take_tag();
  }
  ~PipeSender() override {
    links_.chunk_tags_in_use.erase(transfer_.ticket.chunk_tag);
    links_.bytes_in_pipelines -= held_;
    if (early_) --links_.early_starts;
  }

  void hear(const Note&, Reader&) override { throw Error(Fault::peer, "a peer broke the protocol"); }

  Next step() override {
    if (!transfer_.gate_open()) return Next::poll;
    for (; sent_ > 0 && carried(parcels_.front(), MPI_STATUS_IGNORE); --sent_) {
      release(parcels_.front().bytes);
      parcels_.pop_front();
    }
    // The host MPI may take long over a send, so the next downloads are queued first.
    while (has_more() && reserve(next_bytes())) fill_next();
    gpu::submit_streams();
    for (auto parcel = std::next(parcels_.begin(), narrow<std::ptrdiff_t>(sent_));
         parcel != parcels_.end() && transfer_.over(parcel->copy); ++parcel, ++sent_) {
      const ContextForHostMpi context;
      send(*parcel);
    }
    if (!parcels_.empty()) return Next::poll;
    return position_ == total_ ? Next::finished : Next::room;
  }

 private:
  void take_tag() {
    int& tag = links_.last_chunk_tag;
    do {
      tag = tag < Channel::first_payload_tag || tag == links_.job.largest_tag() ? Channel::first_payload_tag
                                                                                : tag + 1;
    } while (!links_.chunk_tags_in_use.insert(tag).second);
    transfer_.ticket.chunk_tag = tag;
  }

  // The last is synchronous, so that the tag stays taken until every chunk has been matched.
  void send(Parcel& parcel) {
    const void* const start = pointer_to(parcel.start);
    const int bytes = transfer_.failure ? 0 : narrow<int>(parcel.bytes);
    const int tag = transfer_.ticket.chunk_tag;
    check_mpi(
        parcel.position + parcel.bytes == total_
            ? PMPI_Issend(start, bytes, MPI_BYTE, transfer_.peer, tag, links_.job.control(), &parcel.request)
            : PMPI_Isend(start, bytes, MPI_BYTE, transfer_.peer, tag, links_.job.control(), &parcel.request));
  }

  bool reserve(std::size_t bytes) {
    if (early_) return true;
    if (position_ == 0 && links_.chunk_tags_in_use.size() >= most_senders) return false;
    if (links_.bytes_in_pipelines > 0 && links_.bytes_in_pipelines + bytes > settings().pinned_pool / 4)
      return false;
    links_.bytes_in_pipelines += bytes;
    held_ += bytes;
    return true;
  }
  void release(std::size_t bytes) {
    if (early_) return;
    links_.bytes_in_pipelines -= bytes;
    held_ -= bytes;
  }

  void fill_next() {
    if (position_ == 0 && !early_) {
      take_tag();
      links_.channel.send(transfer_.peer, transfer_.note(Verb::chunk),
                          [&](Writer& out) { out.put(transfer_.ticket.chunk_tag); });
    }
    Parcel& parcel = next_parcel();
    place(parcel);
    start_copy(parcel);
  }

  bool early_;
  std::size_t sent_ = 0;  // counts from the oldest parcel held
  std::size_t held_ = 0;
};

// It takes no memory until the sender has begun.
class PipeReceiver final : public Pipe {
 public:
  PipeReceiver(Links& links, Transfer& transfer)
      : Pipe(links, transfer), begun_(transfer.ticket.under_way != 0) {}

  void hear(const Note&, Reader& body) override {
    transfer_.ticket.chunk_tag = body.get<std::int32_t>();
    begun_ = true;
  }

  Next step() override {
    if (!begun_) return Next::note;
    if (transfer_.ticket.chunk_tag < Channel::first_payload_tag)
      throw Error(Fault::peer, "a peer broke the protocol");
    parcels_.remove_if(
        [&](Parcel& parcel) { return parcel.request == MPI_REQUEST_NULL && transfer_.over(parcel.copy); });
    while (has_more()) {
      Parcel& parcel = next_parcel();
      place(parcel);
      const ContextForHostMpi context;
      check_mpi(PMPI_Irecv(pointer_to(parcel.start), narrow<int>(parcel.bytes), MPI_BYTE, transfer_.peer,
                           transfer_.ticket.chunk_tag, links_.job.control(), &parcel.request));
    }
    MPI_Status status;
    for (Parcel& parcel : parcels_) {
      if (parcel.request == MPI_REQUEST_NULL || !carried(parcel, &status)) continue;
      if (received_bytes(status) != parcel.bytes) transfer_.note_peer_failure({.failed = 1});
      start_copy(parcel);
      gpu::submit_streams();
    }
    return parcels_.empty() ? Next::finished : Next::poll;
  }

 private:
  bool begun_;
};

}  // namespace

bool may_start_early(const Links& links) { return links.early_starts < most_early_starts; }

std::unique_ptr<Leg> pipeline(Links& links, Transfer& transfer) {
  if (transfer.sending) return std::make_unique<PipeSender>(links, transfer);
  return std::make_unique<PipeReceiver>(links, transfer);
}

}  // namespace ferry::route
