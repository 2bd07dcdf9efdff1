#pragma once
#include "message/engine.hpp"
#include "message/landing.hpp"

namespace ferry::message {

// Any receive, since even one into host memory may be sent a ticket.
class Receive final : public Operation, public Watched {
 public:
  // Follow it with one `start`. After an accident it still takes its message, and then fails.
  // `blocking` says that the caller will wait for it at once, and `native` that the source is known
  // to be one that this rank reaches natively.
  Receive(const datatype::Data& data, MPI_Comm comm, bool blocking, bool native = false);
  ~Receive() override { unwatch(); }

  // A failure in these is reported on completion.
  void start(const Envelope& from) noexcept;
  void start(Arrival arrival) noexcept;
  // Whether the host MPI would not post it.
  bool refused() const { return refused_; }
  bool expects_ticket() const;

  void cancel() override;
  bool is_receive() const override { return true; }
  bool look_for_ticket() noexcept override;

 private:
  enum class Stage { posted, landed, uploading, transferring, over };
  State step() override;
  layout::Buffer admit(const datatype::Data& data);
  void report(Route route, const char* why);
  void watch(int code);
  void unwatch();
  bool test_native();
  void land();
  State unload();

  MPI_Comm comm_;
  bool blocking_;
  gpu::StreamDependency gate_;
  layout::Buffer buffer_;
  Landing landing_;
  Stage stage_ = Stage::over;
  MPI_Request native_ = MPI_REQUEST_NULL;
  bool refused_ = false;
  bool intact_ = true;  // the host MPI has not cut the message short
  bool watched_ = false;
  bool gate_asked_ = false;
  std::size_t taken_ = 0;
  route::Exchange::Handle transfer_;
  gpu::Completion upload_;
};

// Throws what the host MPI would for these arguments.
void check_data(const datatype::Data& data);

// Checks the arguments and makes a receive that is ready to start.
std::unique_ptr<Receive> prepare_receive(const datatype::Data& data, const Envelope& from, bool blocking);
// The same for a non-blocking receive, and starts it.
std::unique_ptr<Receive> start_receive(const datatype::Data& data, const Envelope& from);

}  // namespace ferry::message
