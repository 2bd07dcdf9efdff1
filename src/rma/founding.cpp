#include "rma/founding.hpp"

#include "message/errors.hpp"
#include "rma/arithmetic.hpp"
#include "support/log.hpp"

namespace ferry::rma {

using message::Engine;
using message::engine;

layout::Buffer memory_at(const void* base, MPI_Aint bytes, bool on_gpu) {
  if (bytes == 0) return {};
  if (!on_gpu) return {address_of(base), narrow<std::size_t>(bytes)};
  layout::Buffer memory = datatype::Data{base, bytes}.locate();
  memory.bind();
  return memory;
}

Founding::Founding(const Plan& plan, int flavor) : plan_(plan) {
  window_->appearance = {MPI_BOTTOM, plan.bytes, flavor};
}

template <class Work>
void Founding::attempt(const Work& work) {
  Engine::Lock lock(engine());
  try {
    if (!failure_) work(lock);
  } catch (const Error&) {
    failure_ = std::current_exception();
  }
}

void Founding::use(void* base, bool on_gpu) {
  window_->appearance->base = base;
  on_gpu_ = on_gpu;
  attempt([&](Engine::Lock&) { memory_ = memory_at(base, plan_.bytes, on_gpu); });
}

void Founding::allocate_on_gpu() {
  attempt([&](Engine::Lock&) {
    window_->on_gpu = std::make_unique<gpu::Allocation>(narrow<std::size_t>(plan_.bytes));
  });
  use(window_->on_gpu ? pointer_to(window_->on_gpu->start()) : nullptr, true);
}

void Founding::allocate_on_host() {
  window_->on_host = std::make_unique_for_overwrite<std::byte[]>(narrow<std::size_t>(plan_.bytes));
  use(window_->on_host.get(), false);
}

bool Founding::take_census() {
  // A team's topic is below this, and the one for its alarms is negative.
  constexpr std::int64_t window_bit = std::int64_t{1} << 62U;
  static std::atomic<std::uint32_t> windows_made{0};
  census_ = {on_gpu_ ? 1 : 0, dynamic() || (!on_gpu_ && plan_.bytes > 0) ? 1 : 0, failure_ ? 1 : 0,
             engine().user_threads() ? 0 : 1,
             window_bit | std::int64_t{engine().job().rank()} << 32U | ++windows_made};
  engine().hand_over();
  pass_on(PMPI_Allreduce(MPI_IN_PLACE, &census_, sizeof census_ / sizeof(std::int64_t), MPI_INT64_T, MPI_MAX,
                         plan_.comm));
  return census_.on_gpu != 0;
}

// Open MPI 4 cannot on one rank, or without a single-copy transport, unless it runs at a lower thread
// level than Ferry needs. Beside GPU memory it gets no hints, since those about sizes would be false.
bool Founding::host_mpi_exposes_host_memory(MPI_Comm twin) {
  MPI_Info info = census_.on_gpu != 0 ? MPI_INFO_NULL : plan_.info;
  const int code = dynamic()
                       ? PMPI_Win_create_dynamic(info, twin, plan_.made)
                       : FERRY_LARGE(PMPI_Win_create)(on_gpu_ ? &window_->spare : base(),
                                                      on_gpu_ ? MPI_Aint{sizeof window_->spare} : plan_.bytes,
                                                      native_count(plan_.unit), info, twin, plan_.made);
  int kind = MPI_SUCCESS;
  PMPI_Error_class(code, &kind);
  if (kind != MPI_SUCCESS && kind != MPI_ERR_WIN) throw message::Unraised{code};
  if (kind == MPI_ERR_WIN && census_.on_host != 0 && engine().job().rank() == 0) {
    say_once("windows",
             "the host MPI cannot expose a window's host memory, so Ferry serves it, more slowly. "
             "With Open MPI, try --mca osc ucx");
  }
  return kind == MPI_SUCCESS;
}

std::byte* Founding::host_mpi_allocates(MPI_Aint bytes) const {
  void* base = nullptr;
  pass_on(FERRY_LARGE(PMPI_Win_allocate)(bytes, native_count(plan_.unit), plan_.info, plan_.comm, &base,
                                         plan_.made));
  return static_cast<std::byte*>(base);
}

// Where the host MPI's window is only for locks and epochs, it allocates that itself, as more MPIs can.
int Founding::found_together() {
  if (failure_) std::rethrow_exception(failure_);
  if (census_.failed != 0) throw Error(Fault::peer, "the window failed on another rank");
  team::OwnedComm twin = team::twin_of(plan_.comm);
  const bool exposed =
      (census_.on_host != 0 || census_.on_gpu == 0) && host_mpi_exposes_host_memory(twin.get());
  if (exposed && census_.on_gpu == 0 && !dynamic()) return MPI_SUCCESS;
  if (!exposed) host_mpi_allocates(sizeof window_->spare);
  prepare_to_check_operations();
  if (exposed && !on_gpu_) memory_ = {};
  window_->has_host_targets = exposed;
  attempt([&](Engine::Lock& lock) {
    gpu::StreamDependency gate = memory_.dependency();
    lock.drive([&] { return gate.satisfied(); });
  });
  Engine::Lock lock(engine());
  window_->service = std::make_shared<Service>(std::move(twin), census_.topic, Scope{dynamic(), !exposed});
  window_->service->open(lock, {dynamic() ? 0 : address_of(base()), memory_.bytes(), plan_.unit}, memory_);
  return enter();
}

int Founding::found_with_shadow() {
  const bool allocates = window_->appearance->flavor == MPI_WIN_FLAVOR_ALLOCATE;
  std::byte* const exposed = allocates ? host_mpi_allocates(plan_.bytes) : nullptr;
  attempt([&](Engine::Lock& lock) { window_->shadow.emplace(lock, memory_, exposed); });
  if (!allocates) {
    pass_on(FERRY_LARGE(PMPI_Win_create)(failure_ ? nullptr : window_->shadow->exposed(),
                                         failure_ ? 0 : plan_.bytes, native_count(plan_.unit), plan_.info,
                                         plan_.comm, plan_.made));
  }
  const Engine::Lock lock(engine());
  return enter();
}

int Founding::enter() {
  enter_window(*plan_.made, std::move(window_));
  if (failure_) std::rethrow_exception(failure_);
  return MPI_SUCCESS;
}

}  // namespace ferry::rma
