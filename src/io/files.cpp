#include "io/files.hpp"

#include <map>

#include "datatype/packed_type.hpp"
#include "layout/copy.hpp"
#include "message/local_copy.hpp"
#include "message/point_to_point.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::io {
namespace {

using datatype::Data;
using message::Engine;
using message::engine;

constexpr const char* why_staged = "the host MPI reads and writes host memory";
// MPICH moves a file request only while that very request is tested.
constexpr bool requests_need_polling = FERRY_MAY_BE_MPICH != 0;

// A read's copy starts out with the buffer's contents too, and all of it goes back. That leaves what
// a short read does not reach unchanged, which the count in a collective read's status could not.
// After an accident the host MPI's call is made on no elements, since other ranks may wait for it.
class StagedAccess {
 public:
  StagedAccess(Engine::Lock& lock, Direction direction, const Data& data)
      : direction_(direction), data_{nullptr, 0, data.type} {
    try {
      buffer_ = data.locate();
      copy_ = message::HostCopy(buffer_.bytes(), buffer_);
      message::copy_now(lock, buffer_, copy_.buffer, buffer_.bytes());
    } catch (const Error& error) {
      if (!error.is_accident()) throw;
      failure_ = std::current_exception();
      return;
    }
    const bool as_it_is = datatype::analysis_of(data.type).dense();
    if (!as_it_is) packed_ = datatype::packed_type(data.type);
    data_ = {copy_.data(), data.count, as_it_is ? data.type : packed_.get()};
    if (settings().log_routes)
      say("file access of " + std::to_string(buffer_.bytes()) + " B: staged (" + why_staged + ")");
  }

  const Data& data() const { return data_; }

  // After the host MPI's call. Returns true once the user's buffer is up to date.
  bool finish() {
    if (failure_) std::rethrow_exception(failure_);
    if (direction_ == Direction::read && !std::exchange(uploading_, true)) {
      layout::copy({copy_.buffer}, {buffer_}, buffer_.bytes(), upload_);
      gpu::submit_streams();
    }
    if (!upload_.done()) return false;
    record_.finish({Route::staged, buffer_.bytes(), (uploading_ ? 2 : 1) * buffer_.bytes(), why_staged});
    return true;
  }

 private:
  Record record_ = Record::started();
  Direction direction_;
  Data data_;
  layout::Buffer buffer_;
  message::HostCopy copy_;
  OwnedType packed_;
  std::exception_ptr failure_;
  bool uploading_ = false;
  gpu::Completion upload_;
};

class FileOperation final : public message::Operation {
 public:
  FileOperation(Engine::Lock& lock, Direction direction, const Data& data, const Native& native)
      : staged_(lock, direction, data) {
    needs_polling_ = requests_need_polling;
    pass_on(lock.without([&] { return native(staged_.data(), &request_); }));
  }

 private:
  message::State step() override {
    if (done_ == 0) pass_on(PMPI_Test(&request_, &done_, &status_));
    if (done_ == 0) return message::State::with_mpi;
    return staged_.finish() ? message::State::complete : message::State::with_ferry;
  }

  StagedAccess staged_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  int done_ = 0;
};

int call_host(const Native& native, const Data& data) {
  engine().hand_over();
  return native(data, nullptr);
}

int conclude_access(Engine::Lock& lock, StagedAccess& staged, const Native& native) {
  pass_on(lock.without([&] { return call_host(native, staged.data()); }));
  lock.drive([&] { return staged.finish(); });
  return MPI_SUCCESS;
}

// A file has at most one split collective under way.
auto* const begun = new std::map<MPI_File, std::unique_ptr<StagedAccess>>;

}  // namespace

int access(Direction direction, const Data& data, const Native& native) {
  if (!data.touches_gpu()) return call_host(native, data);
  Engine::Lock lock(engine());
  StagedAccess staged(lock, direction, data);
  return conclude_access(lock, staged, native);
}

int start_access(Direction direction, const Data& data, MPI_Request* request, const Native& native) {
  const bool on_gpu = data.touches_gpu();
  if (!on_gpu && (!requests_need_polling || request == nullptr)) return native(data, request);
  Engine::Lock lock(engine());
  if (!on_gpu) {
    return message::issue(engine().job().control(), request, [&] {
      MPI_Request hosts = MPI_REQUEST_NULL;
      pass_on(lock.without([&] { return native(data, &hosts); }));
      return std::make_unique<message::NativeOperation>(hosts, requests_need_polling);
    });
  }
  return message::issue(MPI_COMM_SELF, request,
                        [&] { return std::make_unique<FileOperation>(lock, direction, data, native); });
}

int begin_access(Direction direction, MPI_File file, const Data& data, const Native& native) {
  if (!data.touches_gpu()) return call_host(native, data);
  Engine::Lock lock(engine());
  auto staged = std::make_unique<StagedAccess>(lock, direction, data);
  pass_on(lock.without([&] { return call_host(native, staged->data()); }));
  (*begun)[file] = std::move(staged);
  return MPI_SUCCESS;
}

int end_access(MPI_File file, const void* buffer, const Native& native) {
  Engine::Lock lock(engine());
  const auto found = begun->extract(file);
  if (found.empty()) return lock.without([&] { return call_host(native, {buffer}); });
  return conclude_access(lock, *found.mapped(), native);
}

}  // namespace ferry::io
