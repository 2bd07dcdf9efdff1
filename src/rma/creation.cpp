#include "rma/creation.hpp"

#include <array>

#include "rma/founding.hpp"
#include "support/text.hpp"
#include "team/roster.hpp"

namespace ferry::rma {
namespace {

using message::Engine;
using message::engine;

// False for arguments that the host MPI will refuse, and is left to.
bool well_formed(const Plan& plan) {
  int inter = 0;
  if (plan.comm != MPI_COMM_NULL) pass_on(PMPI_Comm_test_inter(plan.comm, &inter));
  return plan.comm != MPI_COMM_NULL && inter == 0 && plan.made != nullptr && plan.bytes >= 0 && plan.unit > 0;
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

// The window that this thread is freeing, which its attributes' callbacks may still ask about.
struct Leaving {
  MPI_Win handle;
  Window* window;
};
thread_local constinit Leaving leaving{};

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
  founding.use(base, on_gpu);
  if (!team::can_cooperate(plan.comm)) return on_gpu ? founding.found_with_shadow() : native();
  if (founding.take_census()) return founding.found_together();
  // Open MPI may refuse a host window only because Ferry has raised the thread level.
  return FERRY_MAY_BE_OPEN_MPI && founding.any_had_level_raised() ? founding.found_together() : native();
}

int allocate(void* base_out, const Plan& plan, const Native& native) {
  if (!well_formed(plan) || base_out == nullptr) return native();
  const bool on_gpu = asks_for_gpu_memory(plan.info) && plan.bytes > 0;
  const bool cooperates = team::can_cooperate(plan.comm);
  Founding founding(plan, MPI_WIN_FLAVOR_ALLOCATE);
  if (on_gpu) founding.allocate_on_gpu();
  if (!(cooperates ? founding.take_census() : on_gpu)) return native();
  if (!on_gpu) founding.allocate_on_host();
  *static_cast<void**>(base_out) = founding.base();
  return cooperates ? founding.found_together() : founding.found_with_shadow();
}

int create_dynamic(const Plan& plan, const Native& native) {
  if (!well_formed(plan) || !team::can_cooperate(plan.comm)) return native();
  Founding founding(plan, MPI_WIN_FLAVOR_DYNAMIC);
  founding.take_census();
  return founding.found_together();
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
  const Leaving outer = std::exchange(leaving, {window ? *handle : MPI_WIN_NULL, window.get()});
  const int code = lock.without([&] {
    engine().hand_over();
    return native();
  });
  leaving = outer;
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
  Engine::Lock lock(engine());
  Service* const service = dynamic_service(handle);
  if (service == nullptr && !on_gpu) return lock.without(native);
  if (service == nullptr) {
    throw Error(Fault::buffer,
                "GPU memory needs a dynamic window whose ranks all have a GPU driver and the helper thread, "
                "in one job");
  }
  if (bytes < 0) throw Error(Fault::count, "the size is negative");
  layout::Buffer memory = memory_at(base, bytes, on_gpu);
  const bool served = service->directory().serves(memory);
  if (!served) pass_on(lock.without(native));
  // Some MPIs let host memory be attached twice.
  if (bytes == 0 || (!served && service->holdings().overlap(memory))) return MPI_SUCCESS;
  Window& window = *find_window(handle);
  const bool needs_spare = served && window.has_host_targets;
  if (needs_spare && !window.spare_attached) {
    pass_on(PMPI_Win_attach(handle, &window.spare, sizeof window.spare));
    window.spare_attached = true;
  }
  gpu::StreamDependency gate = memory.dependency();
  lock.drive([&] { return gate.satisfied(); });
  service->attach(lock, memory, needs_spare ? narrow<MPI_Aint>(address_of(&window.spare)) : 0);
  return MPI_SUCCESS;
}

int detach(MPI_Win handle, const void* base, const Native& native) {
  Engine::Lock lock(engine());
  Service* const service = dynamic_service(handle);
  const bool served = service != nullptr &&
                      (service->detach(lock, address_of(base)) || !find_window(handle)->has_host_targets);
  return served ? MPI_SUCCESS : lock.without(native);
}

int get_attribute(MPI_Win handle, int key, void* value, const Native& native) {
  static int separate = MPI_WIN_SEPARATE;
  static int unified = MPI_WIN_UNIFIED;
  pass_on(native());
  const Engine::Lock lock(engine());
  Window* const window = handle == leaving.handle ? leaving.window : find_window(handle);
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
