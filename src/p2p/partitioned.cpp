#include "p2p/partitioned.hpp"

#include <numeric>

#include "p2p/completion.hpp"
#include "runtime/errors.hpp"
#include "staging/staged_buffer.hpp"
#include "support/settings.hpp"
#include "transport/error_notices.hpp"

namespace ferry::p2p {
namespace {

// What lasts from one start to the next.
struct Partitions {
  bool sending;
  std::size_t count;
  int peer;
  transport::NoticeSubject subject;  // of the latest start
  staging::StagedBuffer staged;      // empty for a receive into host memory
  PersistentRequest request{};
};

class PartitionedOperation final : public Operation {
 public:
  explicit PartitionedOperation(std::shared_ptr<Partitions> partitions)
      : all_(std::move(partitions)), copied_(all_->count, all_->staged.empty()) {
    if (!all_->sending && !all_->staged.empty()) attempt([&] { part().user.add_to(dependency); });
    pass_on(PMPI_Start(&all_->request.handle));
    ++all_->subject.id.number;
    run(complete());
    if (all_->staged.empty()) return;
    record.start();
    entry = {Route::staged, part().user.bytes(), 0, "the host MPI matches partitions"};
    (all_->sending ? counters.sent : counters.received)[Route::staged].add();
    if (settings().log_routes)
      say("partitioned message of " + std::to_string(entry.bytes) + " B: staged (" + entry.why + ")");
  }

  // After a failure the partitions still go, or the receiver would wait for ever. Threads may mark at once.
  void mark_ready(std::vector<int> list) {
    for (const int partition : list) check(partition, true);
    const auto marking = std::make_shared<OperationContext>();
    marking->attempt([&] { part().user.add_to(marking->dependency, true); });
    Task<> task = send_partitions(marking, std::move(list));
    marking->streams_passed() ? drive_task(std::move(task)) : spawn_now(std::move(task));
  }

  // Another thread may complete the request, but not while this one has given the lock up inside a copy.
  bool has_arrived(int partition) {
    check(partition, false);
    int arrived = all_arrived_ ? 1 : 0;
    if (arrived == 0) pass_on(PMPI_Parrived(all_->request.handle, partition, &arrived));
    if (arrived != 0) look_for_notice();
    const bool uploaded = arrived != 0 && upload(narrow<std::size_t>(partition));
    submit_pending();
    throw_if_failed();
    return uploaded && has_ended(uploads_);
  }

 private:
  const staging::StagedBuffer::Part& part() const { return all_->staged.only_part(); }

  void check(int partition, bool sending) const {
    if (sending != all_->sending)
      throw Error(Fault::request, "the request is for the other end of a message");
    if (partition < 0 || std::cmp_greater_equal(partition, all_->count))
      throw Error(Fault::count, "the message has no such partition");
  }

  // The request cannot end before the last step, so the operation lasts that long.
  Task<> send_partitions(std::shared_ptr<OperationContext> marking, std::vector<int> list) {
    const Obligation obligation;
    gpu::Completion download;
    for (const int partition : list)
      co_await Until([&] { return copy_once(*marking, narrow<std::size_t>(partition), download); });
    co_await marking->end_of(download);
    co_await mpi_thread();
    absorb(*marking);
    if (failed() && !has_told_) {
      Task<> telling = transport::send_error_notices(*this, all_->subject, all_->peer);
      co_await telling;
      has_told_ = true;
    }
    pass_on(PMPI_Pready_list(narrow<int>(list.size()), list.data(), all_->request.handle));
  }

  void look_for_notice() {
    catching([&] { transport::check_error_notices(all_->subject); });
  }

  // False if it must wait for a stream.
  bool copy_once(OperationContext& op, std::size_t partition, gpu::Completion& completion) {
    if (copied_[partition]) return true;
    const std::size_t bytes = part().user.bytes() / all_->count;
    const layout::Place user{part().user, partition * bytes};
    const layout::Place staged{part().copy, user.at};
    if (op.start_copy(all_->sending ? user : staged, all_->sending ? staged : user, bytes, completion))
      copied_[partition] = true;
    return copied_[partition];
  }

  bool upload(std::size_t partition) {
    if (std::exchange(uploading_, true)) return false;
    const bool started = copy_once(*this, partition, uploads_);
    uploading_ = false;
    return started;
  }

  Task<> complete() {
    co_await Until([this] { return all_arrived_ = has_ended(all_->request.handle, &status); });
    if (!all_->sending) look_for_notice();
    for (std::size_t partition = 0; !all_->sending && partition < all_->count; ++partition)
      co_await Until([&] { return upload(partition); });
    co_await end_of(uploads_);
  }

  std::shared_ptr<Partitions> all_;
  std::vector<bool> copied_;
  bool all_arrived_ = false, uploading_ = false, has_told_ = false;
  gpu::Completion uploads_;
};

// Runs `work` on one of Ferry's requests. Its errors go to the request's communicator.
template <class Work>
int with_partitions(const char* call, MPI_Request handle, const std::function<int()>& native,
                    const Work& work) {
  const Lock lock;
  Request* const request = engine().requests.find(handle);
  if (request == nullptr) return unlocked(native);
  try {
    work(dynamic_cast<PartitionedOperation*>(request->operation.get()));
    return MPI_SUCCESS;
  } catch (...) {
    return raise(call, request->comm.handle(), std::current_exception());
  }
}

PartitionedOperation& active(PartitionedOperation* operation) {
  if (operation == nullptr) throw Error(Fault::request, "the request is not an active partitioned one");
  return *operation;
}

}  // namespace

int partitioned_init(Direction direction, int partitions, const Data& partition, const Envelope& peer,
                     MPI_Request* request, const PartitionedInit& native) {
  if (partitions <= 0 || peer.rank < 0 || peer.comm == MPI_COMM_NULL || request == nullptr ||
      !partition.valid())
    return native(partition, request);
  const Data whole{partition.pointer, layout::checked_product(partition.count, partitions), partition.type};
  const bool sending = direction == Direction::pack;
  const bool on_gpu = whole.touches_gpu();
  const Lock lock;
  Communicator& communicator = Communicator::of(peer.comm);
  // They match in the order in which they are made.
  std::uint64_t& made = communicator.partitioned_requests[{sending ? 1 : 0, peer.rank, peer.tag}];
  if (sending && !on_gpu) {
    pass_on(native(partition, request));
    ++made;
    return MPI_SUCCESS;
  }
  const auto sender = static_cast<Topic>(sending ? communicator.place().rank : peer.rank);
  const Topic name = subtopic(subtopic(sender, static_cast<std::uint64_t>(peer.tag)), made);
  OperationContext preparing;
  const auto all = std::shared_ptr<Partitions>(
      new Partitions{sending,
                     narrow<std::size_t>(partitions),
                     peer.rank,
                     {peer.comm, {communicator.id()}, name},
                     on_gpu ? staging::StagedBuffer(preparing, whole, true) : staging::StagedBuffer()});
  preparing.throw_if_failed();
  pass_on(native(on_gpu ? Data{all->staged.base(), partition.count, all->staged.data().type} : partition,
                 &all->request.handle));
  ++made;
  return engine().requests.issue_persistent(peer.comm, request,
                                            [all] { return std::make_unique<PartitionedOperation>(all); });
}

int mark_ready(MPI_Request request, int first, int last, const std::function<int()>& native) {
  return with_partitions("MPI_Pready", request, native, [&](PartitionedOperation* operation) {
    if (first < 0 || last < first) throw Error(Fault::count, "the message has no such partition");
    std::vector<int> list(narrow<std::size_t>(last - first) + 1);
    std::iota(list.begin(), list.end(), first);
    active(operation).mark_ready(std::move(list));
  });
}

int mark_listed_ready(MPI_Request request, int length, const int* list, const std::function<int()>& native) {
  return with_partitions("MPI_Pready_list", request, native, [&](PartitionedOperation* operation) {
    if (length < 0 || (length > 0 && list == nullptr))
      throw Error(Fault::count, "the list of partitions is wrong");
    if (length > 0) active(operation).mark_ready({list, list + length});
  });
}

int has_arrived(MPI_Request request, int partition, int* flag, const std::function<int()>& native) {
  poll_without_waiting();
  return with_partitions("MPI_Parrived", request, native, [&](PartitionedOperation* operation) {
    *flag = operation == nullptr || operation->has_arrived(partition) ? 1 : 0;
  });
}

}  // namespace ferry::p2p
