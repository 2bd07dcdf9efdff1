#include "io/files.hpp"

#include <deque>
#include <map>

#include "compat/ompio.hpp"
#include "io/chunked_access.hpp"
#include "runtime/engine.hpp"
#include "staging/staged_buffer.hpp"
#include "transport/agreement.hpp"

namespace ferry::io {
namespace {

using datatype::Data;

// A read's copy starts out with the buffer's contents too, and all of it goes back. That leaves what
// a short read does not reach unchanged, which the count in a collective read's status could not.
// After a local failure the host MPI's call is made on no elements, since other ranks may wait for it.
class WholeAccess final : public Operation {
 public:
  explicit WholeAccess(const Access& access)
      : reads_(access.direction == Direction::read), data_{nullptr, 0, access.data.type} {
    begin_report(*this, access.data.bytes());
    prepare([&] {
      staged_ = staging::StagedBuffer(*this, access.data, true, staging::StagedBuffer::Use::local);
    });
    drive_task(staged_.download(*this));
    if (!failed()) data_ = staged_.data();
    run(finish());
  }

  const Data& data() const { return data_; }
  MPI_Request request = MPI_REQUEST_NULL;

 private:
  Task<> finish() {
    co_await Until([this] { return has_ended(request, &status); });
    if (reads_) co_await staged_.upload(*this);
  }

  bool reads_;
  Data data_;
  staging::StagedBuffer staged_;
};

// A file's non-blocking collective accesses that have not ended, oldest first.
using AccessOrder = std::deque<std::shared_ptr<Operation>>;

// ROMIO starts further collectives as it polls an access, so all ranks must poll theirs in the same order.
Task<> end_in_order(Operation& op, std::shared_ptr<AccessOrder> order, std::shared_ptr<Operation> access) {
  co_await Until([&] {
    while (std::ranges::find(*order, access) != order->end()) {
      const std::shared_ptr<Operation> oldest = order->front();
      const State state = oldest->poll();
      op.waits_for_mpi = state == State::with_mpi;
      if (state != State::complete) return false;
      if (!order->empty() && order->front() == oldest) order->pop_front();  // polling may give up the lock
    }
    return true;
  });
  op.status = access->status;
  op.fail(access->error());
}

struct OpenFile {
  FileGroup ranks;
  // A file has at most one split collective under way. One in chunks is over but for its status.
  std::unique_ptr<WholeAccess> begun;
  std::optional<MPI_Status> begun_in_chunks;
  std::shared_ptr<AccessOrder> order = std::make_shared<AccessOrder>();
};
auto* const open_files = new std::map<MPI_File, OpenFile>;

// The ranks of a collective call must make as many calls as each other, whatever their memory. They OR the
// numbers that they need, which gives less than twice the largest. With 0, none needs to cut.
std::size_t agree_on_rounds(const FileGroup& ranks, std::size_t chunks) {
  OperationContext op;
  return ranks.topic == 0 ? 0 : drive_task(transport::agree(op, *ranks.group, ranks.topic, chunks));
}

bool follows_busy_stream(const Data& data) {
  OperationContext op;
  op.attempt([&] {
    layout::Buffer buffer = data.locate();
    op.follow(buffer, true);
  });
  return !op.streams_passed();
}

int start(const Access& access, bool on_gpu, MPI_Request* request, const HostCall& host_call) {
  return engine().requests.issue(engine().job.alone(), request, [&]() -> std::unique_ptr<Operation> {
    MPI_Request hosts = MPI_REQUEST_NULL;
    std::unique_ptr<Operation> op;
    if (!on_gpu) {
      pass_on(unlocked([&] { return host_call(access.data, &hosts); }));
      op = make_operation(host_request, hosts);
    } else if (chunks_needed(access, follows_busy_stream(access.data)) > 0) {
      op = start_in_chunks(access, host_call);
    } else {
      auto whole = std::make_unique<WholeAccess>(access);
      pass_on(unlocked([&] { return host_call(whole->data(), &whole->request); }));
      op = std::move(whole);
    }
    if (const auto file = open_files->find(access.file);
        compat::file_requests_need_polling && access.collective && file != open_files->end()) {
      const std::shared_ptr<AccessOrder>& order = file->second.order;
      op = make_operation(end_in_order, order, order->emplace_back(std::move(op)));
    }
    op->needs_polling = compat::file_requests_need_polling;
    return op;
  });
}

int try_type(const Access& access) {
  return datatype::try_message({&access, 1, access.data.type}, engine().job.alone());
}

// It must not wait for the other ranks, and a copy's type would hide that its own is not committed. Intel MPI
// does not check the type of an empty access.
int pass_on_malformed(const Access& access, MPI_Request* request, const HostCall& host_call) {
  Data data = access.data;
  const bool on_gpu = data.touches_gpu();
  if (on_gpu && try_type(access) != MPI_SUCCESS) throw Error(Fault::type, "the datatype is not committed");
  if (on_gpu) data.count = 0;
  pass_on(call_blocking([&] { return host_call(data, request); }));
  if (on_gpu) throw Error(Fault::type, "the offset is negative");
  return MPI_SUCCESS;
}

}  // namespace

bool is_malformed(const Access& access) {
  return !access.data.valid() || access.offset < 0 || try_type(access) != MPI_SUCCESS;
}

int perform(const Access& access, MPI_Status* status, MPI_Request* request, const HostCall& host_call) {
  if (is_malformed(access)) return pass_on_malformed(access, request, host_call);
  const bool on_gpu = access.data.touches_gpu();
  const bool nonblocking = access.timing == Timing::nonblocking;
  if (!on_gpu && nonblocking && (!compat::file_requests_need_polling || request == nullptr))
    return host_call(access.data, request);
  const Lock lock;
  if (nonblocking) return start(access, on_gpu, request, host_call);

  const auto file = open_files->find(access.file);
  std::size_t rounds = on_gpu && file != open_files->end() ? chunks_needed(access) : 0;
  if (access.collective && file != open_files->end()) rounds = agree_on_rounds(file->second.ranks, rounds);
  if (rounds > 0) {
    if (access.timing != Timing::split) return access_in_chunks(access, file->second.ranks, rounds, status);
    MPI_Status kept = empty_status();
    pass_on(access_in_chunks(access, file->second.ranks, rounds, &kept));
    file->second.begun_in_chunks = kept;
    return MPI_SUCCESS;
  }
  if (!on_gpu) return call_blocking([&] { return host_call(access.data, nullptr); });
  auto whole = std::make_unique<WholeAccess>(access);
  pass_on(call_blocking([&] { return host_call(whole->data(), nullptr); }));
  if (access.timing == Timing::blocking) return whole->wait();
  (*open_files)[access.file].begun = std::move(whole);
  return MPI_SUCCESS;
}

int end_access(MPI_File file, const void* buffer, MPI_Status* status, const HostCall& host_call) {
  const Lock lock;
  const auto found = open_files->find(file);
  if (found != open_files->end() && found->second.begun_in_chunks) {
    if (status != MPI_STATUS_IGNORE) *status = *found->second.begun_in_chunks;
    found->second.begun_in_chunks.reset();
    return MPI_SUCCESS;
  }
  const auto whole = found != open_files->end() ? std::move(found->second.begun) : nullptr;
  pass_on(call_blocking([&] { return host_call(whole ? whole->data() : Data{buffer}, nullptr); }));
  return whole ? whole->wait() : MPI_SUCCESS;
}

int opened(int code, MPI_Comm comm, const MPI_File* file) {
  if (code != MPI_SUCCESS) return code;
  compat::keep_helper_out_of_files();
  Communicator& communicator = Communicator::of(comm);
  communicator.agree_on_id();
  const Lock lock;
  const Topic topic = communicator.next_topic();
  (*open_files)[*file] = {{topic != 0 ? communicator.group() : nullptr, topic}, nullptr, std::nullopt};
  return code;
}

int close(MPI_File* file) {
  const Lock lock;
  if (file != nullptr) {
    drive([&] { return !has_chunks_under_way(*file); });
    open_files->erase(*file);
  }
  return call_blocking([&] { return PMPI_File_close(file); });
}

}  // namespace ferry::io
