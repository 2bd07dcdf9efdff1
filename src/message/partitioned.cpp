#include "message/partitioned.hpp"

#if MPI_VERSION >= 4
#include <numeric>

#include "datatype/packed_type.hpp"
#include "message/errors.hpp"
#include "message/local_copy.hpp"
#include "message/persistent_request.hpp"
#include "message/point_to_point.hpp"
#include "support/counters.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::message {
namespace {

// What lasts from one start to the next.
struct Partitions {
  Partitions(Direction direction, int partitions, const Data& partition)
      : sending(direction == Direction::pack),
        count(narrow<std::size_t>(partitions)),
        bytes_each(partition.bytes()),
        user(Data{partition.pointer, layout::checked_product(partition.count, partitions), partition.type}
                 .locate()),
        copy(user.bytes(), user) {
    user.bind();
  }

  bool sending;
  std::size_t count, bytes_each;
  layout::Buffer user;
  HostCopy copy;
  PersistentRequest native;
};

class PartitionedOperation final : public Operation {
 public:
  explicit PartitionedOperation(std::shared_ptr<Partitions> partitions)
      : all_(std::move(partitions)), copied_(all_->count) {
    attempt([&] {
      if (!all_->sending) gate_ = all_->user.dependency();
    });
    pass_on(PMPI_Start(&all_->native.handle));
    account(Record::started(),
            {Route::staged, all_->user.bytes(), all_->user.bytes(), "the host MPI matches partitions"});
    (all_->sending ? counters.sent : counters.received)[Route::staged].add();
    if (settings().log_routes)
      say("partitioned message of " + std::to_string(all_->user.bytes()) +
          " B: staged (the host MPI matches partitions)");
  }

  // After a failure the partitions still go, or the receiver would wait for ever.
  void mark_ready(Engine::Lock& lock, std::vector<int> list) {
    for (const int partition : list) check(partition, true);
    attempt([&] {
      gpu::StreamDependency gate = all_->user.dependency();
      lock.drive([&] { return gate.satisfied(); });
      gpu::Completion download;
      for (const int partition : list) start_copy(narrow<std::size_t>(partition), download);
      lock.drive([&] { return download.done(); });
    });
    pass_on(PMPI_Pready_list(narrow<int>(list.size()), list.data(), all_->native.handle));
  }

  // It keeps the lock, since another thread may complete the request.
  bool has_arrived(int partition) {
    check(partition, false);
    int arrived = native_done_;
    if (arrived == 0) pass_on(PMPI_Parrived(all_->native.handle, partition, &arrived));
    bool uploaded = false;
    attempt([&] {
      if (arrived == 0 || !gate_.satisfied()) return;
      start_copy(narrow<std::size_t>(partition), uploads_);
      gpu::submit_streams();
      uploaded = uploads_.done();
    });
    if (failure()) std::rethrow_exception(failure());
    return uploaded;
  }

 private:
  void check(int partition, bool sending) const {
    if (sending != all_->sending)
      throw Error(Fault::request, "the request is for the other end of a message");
    if (partition < 0 || std::cmp_greater_equal(partition, all_->count))
      throw Error(Fault::count, "the message has no such partition");
  }

  template <class Work>
  void attempt(const Work& work) {
    try {
      if (!failure()) work();
    } catch (const Error&) {
      fail(std::current_exception());
    }
  }

  void start_copy(std::size_t partition, gpu::Completion& completion) {
    if (copied_[partition]) return;
    const layout::Place user{all_->user, partition * all_->bytes_each};
    const layout::Place copy{all_->copy.buffer, user.at};
    layout::copy(all_->sending ? user : copy, all_->sending ? copy : user, all_->bytes_each, completion);
    copied_[partition] = true;
  }

  State step() override {
    if (native_done_ == 0) pass_on(PMPI_Test(&all_->native.handle, &native_done_, &status_));
    if (native_done_ == 0) return State::with_mpi;
    if (all_->sending || failure()) return State::complete;
    if (!gate_.satisfied()) return State::with_ferry;
    for (; unchecked_ < all_->count; ++unchecked_) start_copy(unchecked_, uploads_);
    return uploads_.done() ? State::complete : State::with_ferry;
  }

  std::shared_ptr<Partitions> all_;
  std::vector<bool> copied_;
  std::size_t unchecked_ = 0;
  int native_done_ = 0;
  gpu::StreamDependency gate_;
  gpu::Completion uploads_;
};

// Runs `work` on one of Ferry's requests. Its errors go to the request's communicator.
template <class Work>
int with_partitions(const char* call, MPI_Request handle, const std::function<int()>& native,
                    const Work& work) {
  Engine::Lock lock(engine());
  Request* const request = engine().requests().find(handle);
  if (request == nullptr) return lock.without(native);
  try {
    work(lock, dynamic_cast<PartitionedOperation*>(request->operation.get()));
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
  if (partitions <= 0 || peer.rank == MPI_PROC_NULL || request == nullptr || !partition.valid() ||
      !Data{partition.pointer, layout::checked_product(partition.count, partitions), partition.type}
           .touches_gpu())
    return native(partition, request);
  const OwnedType packed =
      datatype::analysis_of(partition.type).dense() ? OwnedType() : datatype::packed_type(partition.type);
  const Engine::Lock lock(engine());
  const auto all = std::make_shared<Partitions>(direction, partitions, partition);
  pass_on(native(
      {all->copy.data(), partition.count, packed.get() == MPI_DATATYPE_NULL ? partition.type : packed.get()},
      &all->native.handle));
  return issue_persistent(peer.comm, request,
                          [all](Engine::Lock&) { return std::make_unique<PartitionedOperation>(all); });
}

int mark_ready(MPI_Request request, int first, int last, const std::function<int()>& native) {
  return with_partitions("MPI_Pready", request, native,
                         [&](Engine::Lock& lock, PartitionedOperation* operation) {
                           if (first < 0 || last < first)
                             throw Error(Fault::count, "the message has no such partition");
                           std::vector<int> list(narrow<std::size_t>(last - first) + 1);
                           std::iota(list.begin(), list.end(), first);
                           active(operation).mark_ready(lock, std::move(list));
                         });
}

int mark_listed_ready(MPI_Request request, int length, const int* list, const std::function<int()>& native) {
  return with_partitions("MPI_Pready_list", request, native,
                         [&](Engine::Lock& lock, PartitionedOperation* operation) {
                           if (length < 0 || (length > 0 && list == nullptr))
                             throw Error(Fault::count, "the list of partitions is wrong");
                           if (length > 0) active(operation).mark_ready(lock, {list, list + length});
                         });
}

int has_arrived(MPI_Request request, int partition, int* flag, const std::function<int()>& native) {
  return with_partitions("MPI_Parrived", request, native,
                         [&](Engine::Lock&, PartitionedOperation* operation) {
                           engine().advance();
                           *flag = operation == nullptr || operation->has_arrived(partition) ? 1 : 0;
                         });
}

}  // namespace ferry::message
#endif
