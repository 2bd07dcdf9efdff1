#include "rma/window_builder.hpp"

#include "runtime/engine.hpp"
#include "support/text.hpp"
#include "support/vendor.hpp"

namespace ferry::rma {
namespace {

void check_room_for_window(MPI_Comm comm) {
  std::array<MPI_Comm, compat::contexts_to_check_for_window> copies{};
  std::size_t made = 0;
  int code = MPI_SUCCESS;
  while (made != copies.size() && (code = PMPI_Comm_split(comm, 0, 0, &copies.at(made))) == MPI_SUCCESS)
    ++made;
  while (made > 0) PMPI_Comm_free(&copies.at(--made));
  pass_on(code);
}

bool asks_for_gpu_memory(MPI_Info info) {
  const std::string kind = normalized(info_value(info, "ferry_memory_kind").value_or("system"));
  const std::string on_gpu = std::string(vendor().platform) + ":device";
  if (kind != on_gpu && kind != "system")
    throw Error(Fault::info, "ferry_memory_kind takes " + on_gpu + " or system");
  return kind == on_gpu;
}

}  // namespace

layout::Buffer memory_at(const void* base, MPI_Aint bytes, bool on_gpu) {
  if (bytes == 0) return {};
  if (!on_gpu) return {address_of(base), narrow<std::size_t>(bytes)};
  layout::Buffer memory = datatype::Data{base, bytes}.locate();
  memory.bind();
  return memory;
}

WindowBuilder::WindowBuilder(const WindowArguments& args, int flavor) : args_(args) {
  window_->appearance = {MPI_BOTTOM, args.bytes, flavor};
}

template <class Work>
void WindowBuilder::attempt(const Work& work) {
  const Lock lock;
  op_.attempt(work);
}

void WindowBuilder::use(void* base, bool on_gpu) {
  window_->appearance->base = base;
  on_gpu_ = on_gpu;
  attempt([&] { memory_ = memory_at(base, args_.bytes, on_gpu); });
}

bool WindowBuilder::allocate_on_gpu_if_asked() {
  bool on_host = false;
  attempt([&] { on_host = !asks_for_gpu_memory(args_.info) || args_.bytes == 0; });
  if (on_host) return false;
  attempt([&] { window_->on_gpu = std::make_unique<gpu::Allocation>(narrow<std::size_t>(args_.bytes)); });
  use(window_->on_gpu ? pointer_to(window_->on_gpu->start()) : nullptr, true);
  return true;
}

void WindowBuilder::allocate_on_host() {
  attempt([&] {
    window_->on_host = std::make_unique_for_overwrite<std::byte[]>(narrow<std::size_t>(args_.bytes));
  });
  use(window_->on_host.get(), false);
}

// All that can fail on one rank comes first, so that no rank is left with a window that another has not.
bool WindowBuilder::survey_ranks() {
  attempt([&] {
    op_.follow(memory_, true);
    drive([&] { return op_.streams_passed(); });
  });
  survey_ = {on_gpu_ ? 1 : 0, dynamic() || (!on_gpu_ && args_.bytes > 0) ? 1 : 0, op_.failed() ? 1 : 0,
             gpu::driver_in_use() ? 1 : 0};
  pass_on(PMPI_Allreduce(MPI_IN_PLACE, &survey_, sizeof survey_ / sizeof(std::int64_t), MPI_INT64_T, MPI_MAX,
                         args_.comm));
  return survey_.on_gpu != 0;
}

// Beside GPU memory it gets no hints, since those about sizes would be false.
int WindowBuilder::host_mpi_creates(MPI_Comm comm) const {
  MPI_Info info = survey_.on_gpu != 0 ? MPI_INFO_NULL : args_.info;
  if (dynamic()) return PMPI_Win_create_dynamic(info, comm, args_.made);
  return FERRY_LARGE(PMPI_Win_create)(on_gpu_ ? &window_->spare : base(),
                                      on_gpu_ ? MPI_Aint{sizeof window_->spare} : args_.bytes,
                                      host_count(args_.unit), info, comm, args_.made);
}

bool WindowBuilder::host_mpi_exposes_host_memory() {
  if (compat::may_refuse_host_windows) {
    if (!try_window_on_copy()) return false;
    if (!compat::names_windows_by_context) return true;
    pass_on(PMPI_Win_free(args_.made));
  }
  pass_on(host_mpi_creates(args_.comm));
  return true;
}

// The copy of the communicator returns errors, so a refusal does not reach the user's handler.
bool WindowBuilder::try_window_on_copy() {
  MPI_Comm copy = MPI_COMM_NULL;
  pass_on(PMPI_Comm_split(args_.comm, 0, 0, &copy));
  PMPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
  const int code = host_mpi_creates(copy);
  PMPI_Comm_free(&copy);
  int kind = MPI_SUCCESS;
  PMPI_Error_class(code, &kind);
  if (kind != MPI_SUCCESS && kind != MPI_ERR_WIN) throw Unraised{code};
  if (kind == MPI_ERR_WIN && survey_.on_host != 0 && engine().job.rank() == 0) {
    say_once("windows",
             "the host MPI cannot expose a window's host memory, so Ferry serves it, more slowly. "
             "With Open MPI, try --mca osc ucx");
  }
  return kind == MPI_SUCCESS;
}

std::byte* WindowBuilder::host_mpi_allocates(MPI_Aint bytes) const {
  void* base = nullptr;
  pass_on(FERRY_LARGE(PMPI_Win_allocate)(bytes, host_count(args_.unit), args_.info, args_.comm, &base,
                                         args_.made));
  return static_cast<std::byte*>(base);
}

// Where the host MPI's window is only for locks and epochs, it allocates that itself, as more MPIs can.
int WindowBuilder::make_with_service() {
  op_.throw_if_failed();
  if (survey_.failed != 0) throw Error(Fault::peer, "the window failed on another rank");
  const bool exposed = (survey_.on_host != 0 || survey_.on_gpu == 0) && host_mpi_exposes_host_memory();
  if (exposed && survey_.on_gpu == 0 && !dynamic()) return MPI_SUCCESS;
  if (!exposed) {
    check_room_for_window(args_.comm);
    host_mpi_allocates(sizeof window_->spare);
  }
  if (exposed && !on_gpu_) memory_ = {};
  window_->has_host_targets = exposed;
  const Lock lock;
  Communicator& communicator = Communicator::of(args_.comm);
  window_->service = std::make_unique<Service>(communicator.group(), communicator.next_topic(),
                                               WindowKind{dynamic(), !exposed}, window_->epochs);
  // The first GPU memory to be attached needs an answer from a rank that may be waiting for a lock by then.
  if (!dynamic() || !exposed || (survey_.uses_gpu != 0 && !PollingFromHostMpi::is_possible()))
    window_->service->use_locks();
  window_->service->open(args_.comm, {dynamic() ? 0 : address_of(base()), memory_.bytes(), args_.unit},
                         memory_);
  return enter();
}

int WindowBuilder::make_with_mirror() {
  const bool allocates = window_->appearance->flavor == MPI_WIN_FLAVOR_ALLOCATE;
  std::byte* const exposed = allocates ? host_mpi_allocates(args_.bytes) : nullptr;
  attempt([&] { window_->mirror.emplace(memory_, exposed); });
  if (!allocates) {
    pass_on(FERRY_LARGE(PMPI_Win_create)(op_.failed() ? nullptr : window_->mirror->exposed(),
                                         op_.failed() ? 0 : args_.bytes, host_count(args_.unit), args_.info,
                                         args_.comm, args_.made));
  }
  const Lock lock;
  return enter();
}

int WindowBuilder::enter() {
  enter_window(*args_.made, std::move(window_));
  op_.throw_if_failed();
  return MPI_SUCCESS;
}

}  // namespace ferry::rma
