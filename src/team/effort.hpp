#pragma once
#include "datatype/data.hpp"
#include "layout/copy.hpp"
#include "team/team.hpp"

namespace ferry::team {

enum class Scope { node, team };

// This rank's part in one collective. After a failure it does no more work, but it goes through
// every step, so that no member waits in vain.
class Effort {
 public:
  // A collective that one rank does alone has no team.
  explicit Effort(Team* team) : team_(team) {}
  Effort(const Effort&) = delete;
  Effort& operator=(const Effort&) = delete;

  Team& team() const { return *team_; }
  static route::Links& links() { return message::engine().exchange().links(); }
  static const route::Terms& terms() { return message::engine().job().terms(); }

  const std::exception_ptr& failure() const { return failure_; }
  bool failed() const { return failure_ != nullptr; }
  // The first failure is the one reported.
  void fail(const std::exception_ptr& failure) {
    if (!failure_) failure_ = failure;
  }
  void fail(Fault fault, const char* cause) { fail(std::make_exception_ptr(Error(fault, cause))); }
  void fail_for_peer() { fail(Fault::peer, "the collective failed on another rank"); }
  template <class Work>
  void catching(const Work& work) noexcept {
    const HostMeter meter(host_bytes);
    try {
      work();
    } catch (...) {
      fail(std::current_exception());
    }
  }
  template <class Work>
  void attempt(const Work& work) noexcept {
    if (!failed()) catching(work);
  }

  // Inside the user's call: marks the buffer's default streams, and notes the thread's contexts.
  void admit(const datatype::Data& data, bool blocking = false);
  // An admitted buffer, or one on the host, from any thread. Empty after a failure.
  layout::Buffer buffer_of(const datatype::Data& data);
  // Where the first GPU buffer is; null if this rank has none.
  gpu::Context* context() const { return admitted_.empty() ? nullptr : admitted_.front().context; }

  // Starts a copy, once the gate is open.
  void copy(layout::Place from, layout::Place to, std::size_t bytes, gpu::Completion& completion);
  // These never throw.
  bool has_ended(gpu::Completion& completion);
  bool has_ended(MPI_Request& request);
  void check(int host_mpi_code);

  // To await.
  auto gate_open() {
    return Until([this] {
      bool open = false;
      attempt([&] { open = gate_.satisfied(); });
      return open || failed();
    });
  }
  template <class Work>
  auto end_of(Work& work) {
    gpu::submit_streams();
    return Until([this, &work] { return has_ended(work); });
  }
  // ORs the words of all in the scope, without the top bit. If one of them has failed, all have.
  Task<std::uint64_t> vote(Scope scope, std::uint64_t word = 0, std::uint64_t gpu = 0);

  void took(Route route, const char* reason) {
    route_taken = route;
    why = reason;
  }
  Route route_taken = Route::staged;
  const char* why = "";
  std::uint64_t host_bytes = 0;
  Record record = Record::started();
  bool over = false;

 private:
  Team* team_;
  gpu::StreamDependency gate_;
  SmallList<gpu::Memory> admitted_;  // one for each context
  std::vector<std::pair<datatype::Data, layout::Buffer>>
      located_;  // the first two, which most calls use whole
  std::exception_ptr failure_;
};

}  // namespace ferry::team
