#include "rma/creation.hpp"

#include "rma/polled_windows.hpp"
#include "rma/window_builder.hpp"
#include "runtime/engine.hpp"

namespace ferry::rma {
namespace {

// False for arguments that the host MPI will refuse, and is left to.
bool well_formed(const WindowArguments& args) {
  int inter = 0;
  if (args.comm != MPI_COMM_NULL) pass_on(PMPI_Comm_test_inter(args.comm, &inter));
  return args.comm != MPI_COMM_NULL && inter == 0 && args.made != nullptr && args.bytes >= 0 && args.unit > 0;
}

// Whether every rank is of this job, and has a helper thread.
bool can_cooperate(MPI_Comm comm) {
  Communicator& communicator = Communicator::of(comm);
  communicator.agree_on_id();
  return communicator.id() != 0 && engine().job.all_have(Threading::helper);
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

int create(void* base, const WindowArguments& args, const HostCall& host_call) {
  if (!well_formed(args)) return host_call();
  const bool on_gpu = datatype::Data{base, args.bytes}.touches_gpu();
  WindowBuilder builder(args, MPI_WIN_FLAVOR_CREATE);
  builder.use(base, on_gpu);
  if (!can_cooperate(args.comm)) return on_gpu ? builder.make_with_mirror() : host_call();
  return builder.survey_ranks() || compat::may_refuse_host_windows ? builder.make_with_service()
                                                                   : host_call();
}

int allocate(void* base_out, const WindowArguments& args, const HostCall& host_call) {
  if (!well_formed(args) || base_out == nullptr) return host_call();
  const bool cooperates = can_cooperate(args.comm);
  WindowBuilder builder(args, MPI_WIN_FLAVOR_ALLOCATE);
  const bool on_gpu = builder.allocate_on_gpu_if_asked();
  if (!(cooperates ? builder.survey_ranks() : on_gpu)) return host_call();
  if (!on_gpu) builder.allocate_on_host();
  if (cooperates) builder.survey_ranks();  // for a failure of that
  *static_cast<void**>(base_out) = builder.base();
  return cooperates ? builder.make_with_service() : builder.make_with_mirror();
}

int create_dynamic(const WindowArguments& args, const HostCall& host_call) {
  if (!well_formed(args) || !can_cooperate(args.comm)) return host_call();
  WindowBuilder builder(args, MPI_WIN_FLAVOR_DYNAMIC);
  builder.survey_ranks();
  return builder.make_with_service();
}

int free_window(MPI_Win* handle, const HostCall& host_call) {
  if (handle != nullptr) await_origins_of_window(*handle);
  std::unique_ptr<Window> window;  // outlives the lock
  const Lock lock;
  const Window* const known = handle != nullptr ? find_window(*handle) : nullptr;
  if (known != nullptr && (!known->queue.empty() || (known->service && known->epochs.any_but_fence()))) {
    PMPI_Win_call_errhandler(*handle, MPI_ERR_RMA_SYNC);
    return MPI_ERR_RMA_SYNC;
  }
  if (known != nullptr && known->service) known->service->close();
  // Another thread's next window may get the same handle.
  if (known != nullptr) window = remove_window(*handle);
  const Leaving outer = std::exchange(leaving, {window ? *handle : MPI_WIN_NULL, window.get()});
  const int code = call_blocking(host_call);
  leaving = outer;
  if (!window) return code;
  if (code != MPI_SUCCESS && !window->service) {
    enter_window(*handle, std::move(window));
    return code;
  }
  window->staged.clear();
  window->service.reset();
  if (window->mirror && !window->on_gpu) window->mirror->reconcile();
  return code;
}

int attach(MPI_Win handle, void* base, MPI_Aint bytes, const HostCall& host_call) {
  const bool on_gpu = bytes > 0 && datatype::Data{base, bytes}.touches_gpu();
  const Lock lock;
  Service* const service = dynamic_service(handle);
  if (service == nullptr && !on_gpu) return unlocked(host_call);
  if (service == nullptr) {
    throw Error(Fault::buffer,
                "GPU memory needs a dynamic window whose ranks all have a GPU driver and the helper thread, "
                "in one job");
  }
  if (bytes < 0) throw Error(Fault::count, "the size is negative");
  layout::Buffer memory = memory_at(base, bytes, on_gpu);
  const bool served = service->directory().serves(memory);
  if (!served) pass_on(unlocked(host_call));
  // Some MPIs let host memory be attached twice.
  if (bytes == 0 || (!served && service->regions().overlap(memory))) return MPI_SUCCESS;
  Window& window = *find_window(handle);
  const bool needs_spare = served && window.has_host_targets;
  if (needs_spare && !window.spare_attached) {
    window.spare_attached = true;
    pass_on(unlocked([&] { return PMPI_Win_attach(handle, &window.spare, sizeof window.spare); }));
  }
  gpu::StreamDependency dependency = memory.dependency();
  drive([&] { return dependency.satisfied(); });
  service->attach(memory, needs_spare ? narrow<MPI_Aint>(address_of(&window.spare)) : 0);
  return MPI_SUCCESS;
}

int detach(MPI_Win handle, const void* base, const HostCall& host_call) {
  const Lock lock;
  Service* const service = dynamic_service(handle);
  const bool served =
      service != nullptr && (service->detach(address_of(base)) || !find_window(handle)->has_host_targets);
  return served ? MPI_SUCCESS : unlocked(host_call);
}

int get_attribute(MPI_Win handle, int key, void* value, const HostCall& host_call) {
  static int separate = MPI_WIN_SEPARATE;
  static int unified = MPI_WIN_UNIFIED;
  pass_on(host_call());
  const Lock lock;
  Window* const window = handle == leaving.handle ? leaving.window : find_window(handle);
  if (window == nullptr || !window->appearance) return MPI_SUCCESS;
  void*& answer = *static_cast<void**>(value);
  if (key == MPI_WIN_BASE) answer = window->appearance->base;
  if (key == MPI_WIN_SIZE) answer = &window->appearance->bytes;
  if (key == MPI_WIN_CREATE_FLAVOR) answer = &window->appearance->flavor;
  if (key == MPI_WIN_MODEL && (window->mirror || !window->has_host_targets))
    answer = window->mirror ? &separate : &unified;
  return MPI_SUCCESS;
}

}  // namespace ferry::rma
