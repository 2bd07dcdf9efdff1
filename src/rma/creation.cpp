#include "rma/creation.hpp"

#include <array>

#include "rma/window.hpp"
#include "support/text.hpp"
#include "team/roster.hpp"

namespace ferry::rma {
namespace {

using message::Engine;
using message::engine;

// What the ranks of a new window have among them. Each is the largest.
struct Census {
  std::int64_t on_gpu, on_host, failed, topic;
};

Census take_census(MPI_Comm comm, Census own) {
  // A team's topic is below this, and the one for its alarms is negative.
  constexpr std::int64_t window_bit = std::int64_t{1} << 62U;
  static std::atomic<std::uint32_t> windows_made{0};
  own.topic = window_bit | std::int64_t{engine().job().rank()} << 32U | ++windows_made;
  engine().hand_over();
  pass_on(PMPI_Allreduce(MPI_IN_PLACE, &own, sizeof own / sizeof(std::int64_t), MPI_INT64_T, MPI_MAX, comm));
  return own;
}

// False for arguments that the host MPI will refuse, and is left to.
bool well_formed(const Plan& plan) {
  int inter = 0;
  if (plan.comm != MPI_COMM_NULL) pass_on(PMPI_Comm_test_inter(plan.comm, &inter));
  return plan.comm != MPI_COMM_NULL && inter == 0 && plan.made != nullptr && plan.bytes >= 0 && plan.unit > 0;
}

layout::Buffer memory_at(const void* base, MPI_Aint bytes) {
  layout::Buffer memory = datatype::Data{base, bytes}.locate();
  memory.bind();
  return memory;
}

bool asks_for_gpu_memory(MPI_Info info) {
  std::array<char, 64> value{};
  int found = 0;
  if (info == MPI_INFO_NULL) return false;
#if MPI_VERSION >= 4
  int length = value.size();
  pass_on(PMPI_Info_get_string(info, "ferry_memory_kind", &length, value.data(), &found));
#else
  pass_on(PMPI_Info_get(info, "ferry_memory_kind", value.size() - 1, value.data(), &found));
#endif
  const std::string kind = normalized(value.data());
  if (found != 0 && kind != "cuda:device" && kind != "system")
    throw Error(Fault::info, "ferry_memory_kind takes cuda:device or system");
  return kind == "cuda:device";
}

// One rank's steps in making a window in which some rank has GPU memory. After an accident it still
// takes those that the others wait for, and then fails.
class Founding {
 public:
  Founding(const Plan& plan, int flavor) : plan_(plan) {
    window_->appearance = {nullptr, plan.bytes, flavor};
  }

  void use_on_gpu(void* base) {
    window_->appearance->base = base;
    on_gpu_ = true;
    attempt([&](Engine::Lock&) { memory_ = memory_at(base, plan_.bytes); });
  }

  void use_on_host(void* base) { window_->appearance->base = base; }

  void allocate_on_gpu() {
    attempt([&](Engine::Lock&) {
      window_->on_gpu = std::make_unique<gpu::Allocation>(narrow<std::size_t>(plan_.bytes));
    });
    use_on_gpu(window_->on_gpu ? pointer_to(window_->on_gpu->start()) : nullptr);
  }

  void allocate_on_host() {
    window_->on_host = std::make_unique_for_overwrite<std::byte[]>(narrow<std::size_t>(plan_.bytes));
    use_on_host(window_->on_host.get());
  }

  void* base() const { return window_->appearance->base; }
  Census census() const {
    return take_census(plan_.comm,
                       {on_gpu_ ? 1 : 0, !on_gpu_ && plan_.bytes > 0 ? 1 : 0, failure_ ? 1 : 0, 0});
  }

  // With no host memory to expose, the host MPI allocates its window, which more of them can do.
  // With some, it gets no hints, since those about sizes would be false.
  int found_with_service(const Census& census) {
    if (failure_) std::rethrow_exception(failure_);
    if (census.failed != 0) throw Error(Fault::peer, "the window failed on another rank");
    const MPI_Aint exposed = on_gpu_ ? MPI_Aint{sizeof window_->spare} : plan_.bytes;
    window_->has_host_targets = census.on_host != 0;
    if (window_->has_host_targets) {
      host_creates(on_gpu_ ? &window_->spare : base(), exposed, MPI_INFO_NULL);
    } else {
      host_allocates(exposed);
    }
    team::OwnedComm twin = team::twin_of(plan_.comm);
    attempt([&](Engine::Lock& lock) {
      gpu::Gate gate = memory_.gate();
      lock.drive([&] { return gate.open(); });
    });
    Engine::Lock lock(engine());
    window_->service = std::make_shared<Service>(std::move(twin), census.topic, false);
    window_->service->open(lock, {address_of(base()), memory_.bytes(), plan_.unit}, memory_);
    return enter();
  }

  // The other ranks may be without Ferry, so this one makes the call that they do.
  int found_with_shadow() {
    const bool allocates = window_->appearance->flavor == MPI_WIN_FLAVOR_ALLOCATE;
    std::byte* const exposed = allocates ? host_allocates(plan_.bytes) : nullptr;
    attempt([&](Engine::Lock& lock) { window_->shadow.emplace(lock, memory_, exposed); });
    if (!allocates)
      host_creates(failure_ ? nullptr : window_->shadow->exposed(), failure_ ? 0 : plan_.bytes, plan_.info);
    const Engine::Lock lock(engine());
    return enter();
  }

 private:
  template <class Work>
  void attempt(const Work& work) {
    Engine::Lock lock(engine());
    try {
      if (!failure_) work(lock);
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
  }

  void host_creates(void* base, MPI_Aint bytes, MPI_Info info) const {
    pass_on(
        FERRY_LARGE(PMPI_Win_create)(base, bytes, native_count(plan_.unit), info, plan_.comm, plan_.made));
  }

  std::byte* host_allocates(MPI_Aint bytes) const {
    void* base = nullptr;
    pass_on(FERRY_LARGE(PMPI_Win_allocate)(bytes, native_count(plan_.unit), plan_.info, plan_.comm, &base,
                                           plan_.made));
    return static_cast<std::byte*>(base);
  }

  int enter() {
    enter_window(*plan_.made, std::move(window_));
    if (failure_) std::rethrow_exception(failure_);
    return MPI_SUCCESS;
  }

  const Plan& plan_;
  std::unique_ptr<Window> window_ = std::make_unique<Window>();
  bool on_gpu_ = false;
  layout::Buffer memory_;
  std::exception_ptr failure_;
};

Service* dynamic_service(MPI_Win handle) {
  const Window* const window = find_window(handle);
  return window != nullptr && window->service && window->service->directory().dynamic()
             ? window->service.get()
             : nullptr;
}

}  // namespace

int create(void* base, const Plan& plan, const Native& native) {
  if (!well_formed(plan)) return native();
  const bool on_gpu = datatype::Data{base, plan.bytes}.touches_gpu();
  Founding founding(plan, MPI_WIN_FLAVOR_CREATE);
  on_gpu ? founding.use_on_gpu(base) : founding.use_on_host(base);
  if (!team::can_cooperate(plan.comm)) return on_gpu ? founding.found_with_shadow() : native();
  const Census census = founding.census();
  return census.on_gpu != 0 ? founding.found_with_service(census) : native();
}

int allocate(void* base_out, const Plan& plan, const Native& native) {
  if (!well_formed(plan) || base_out == nullptr) return native();
  const bool on_gpu = asks_for_gpu_memory(plan.info) && plan.bytes > 0;
  const bool cooperates = team::can_cooperate(plan.comm);
  Founding founding(plan, MPI_WIN_FLAVOR_ALLOCATE);
  if (on_gpu) founding.allocate_on_gpu();
  const Census census = cooperates ? founding.census() : Census{on_gpu ? 1 : 0, 0, 0, 0};
  if (census.on_gpu == 0) return native();
  if (!on_gpu) founding.allocate_on_host();
  *static_cast<void**>(base_out) = founding.base();
  return cooperates ? founding.found_with_service(census) : founding.found_with_shadow();
}

int create_dynamic(MPI_Comm comm, MPI_Win* made, const Native& native) {
  engine().hand_over();
  pass_on(native());
  if (!team::can_cooperate(comm)) return MPI_SUCCESS;
  const Census census = take_census(comm, {});
  team::OwnedComm twin = team::twin_of(comm);
  auto window = std::make_unique<Window>();
  pass_on(PMPI_Win_attach(*made, &window->spare, sizeof window->spare));
  Engine::Lock lock(engine());
  window->service = std::make_shared<Service>(std::move(twin), census.topic, true);
  window->service->open(lock, {.spare = address_of(&window->spare)}, {});
  enter_window(*made, std::move(window));
  return MPI_SUCCESS;
}

int free_window(MPI_Win* handle, const Native& native) {
  std::unique_ptr<Window> window;  // outlives the lock
  Engine::Lock lock(engine());
  const Window* const known = handle != nullptr ? find_window(*handle) : nullptr;
  if (known != nullptr && known->service) {
    if (known->service->epochs().any_but_fence()) {
      PMPI_Win_call_errhandler(*handle, MPI_ERR_RMA_SYNC);
      return MPI_ERR_RMA_SYNC;
    }
    known->service->close(lock);
  }
  // Another thread's next window may get the same handle.
  if (known != nullptr) window = remove_window(*handle);
  const int code = lock.without([&] {
    engine().hand_over();
    return native();
  });
  if (!window) return code;
  if (code != MPI_SUCCESS && !window->service) {
    enter_window(*handle, std::move(window));
    return code;
  }
  window->staged.clear();
  window->service.reset();
  if (window->shadow && !window->on_gpu) window->shadow->reconcile(lock);
  return code;
}

int attach(MPI_Win handle, void* base, MPI_Aint bytes, const Native& native) {
  const bool on_gpu = bytes > 0 && datatype::Data{base, bytes}.touches_gpu();
  if (!on_gpu) pass_on(native());
  Engine::Lock lock(engine());
  Service* const service = dynamic_service(handle);
  if (on_gpu && service == nullptr) {
    throw Error(Fault::buffer,
                "GPU memory needs a dynamic window whose ranks all have a GPU driver and the helper thread, "
                "in one job");
  }
  if (service == nullptr || bytes <= 0) return MPI_SUCCESS;
  layout::Buffer memory =
      on_gpu ? memory_at(base, bytes) : layout::Buffer(address_of(base), narrow<std::size_t>(bytes));
  gpu::Gate gate = memory.gate();
  lock.drive([&] { return gate.open(); });
  // Some MPIs let host memory be attached twice.
  if (on_gpu || !service->holdings().overlap(memory)) service->attach(lock, memory);
  return MPI_SUCCESS;
}

int detach(MPI_Win handle, const void* base, const Native& native) {
  Engine::Lock lock(engine());
  Service* const service = dynamic_service(handle);
  return service != nullptr && service->detach(lock, address_of(base)) ? MPI_SUCCESS : lock.without(native);
}

int get_attribute(MPI_Win handle, int key, void* value, const Native& native) {
  static int separate = MPI_WIN_SEPARATE;
  static int unified = MPI_WIN_UNIFIED;
  pass_on(native());
  const Engine::Lock lock(engine());
  Window* const window = find_window(handle);
  if (window == nullptr || !window->appearance) return MPI_SUCCESS;
  void*& answer = *static_cast<void**>(value);
  if (key == MPI_WIN_BASE) answer = window->appearance->base;
  if (key == MPI_WIN_SIZE) answer = &window->appearance->bytes;
  if (key == MPI_WIN_CREATE_FLAVOR) answer = &window->appearance->flavor;
  if (key == MPI_WIN_MODEL && (window->shadow || !window->has_host_targets))
    answer = window->shadow ? &separate : &unified;
  return MPI_SUCCESS;
}

}  // namespace ferry::rma
