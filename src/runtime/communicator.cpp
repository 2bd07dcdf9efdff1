#include "runtime/communicator.hpp"

#include <mutex>

#include "compat/lazy_handle.hpp"
#include "runtime/engine.hpp"

namespace ferry {
namespace {

using KnownCommunicators = std::unordered_map<MPI_Comm, std::shared_ptr<Communicator>>;

// A table of Ferry's own, since a callback that deletes an attribute may still use the communicator. Its
// mutex is taken last, and never round a call.
std::mutex communicators_mutex;
auto* const communicators = new KnownCommunicators;
constinit std::atomic<Communicator*> world_communicator{nullptr};
auto* const postponed = new std::vector<MPI_Comm>;

std::shared_ptr<Communicator> find_communicator(MPI_Comm handle) {
  const std::lock_guard lock(communicators_mutex);
  const auto found = communicators->find(handle);
  return found == communicators->end() ? nullptr : found->second;
}

// Another thread's next communicator may have the handle by now.
void forget_communicator(std::shared_ptr<Communicator> known) {
  const Lock lock;
  {
    const std::lock_guard table_lock(communicators_mutex);
    const auto found = communicators->find(known->handle());
    if (found != communicators->end() && found->second == known) communicators->erase(found);
  }
  known.reset();
}

}  // namespace

Communicator* Communicator::if_known(MPI_Comm handle) {
  return handle == MPI_COMM_WORLD ? world_communicator.load() : find_communicator(handle).get();
}

// The attribute is for a communicator that is freed behind Ferry's back. MPI_Finalize deletes those of the
// two predefined ones while requests may still use them, and a program with only sessions has neither.
Communicator& Communicator::of(MPI_Comm handle) {
  static constinit CommKey key([](MPI_Comm freed, int, void*, void*) -> int {
    if (auto known = find_communicator(freed); known && !known->being_freed_)
      forget_communicator(std::move(known));
    return MPI_SUCCESS;
  });
  if (Communicator* const known = if_known(handle)) return *known;
  const Lock lock;
  if (Communicator* const known = if_known(handle)) return *known;
  if (handle != MPI_COMM_WORLD && handle != MPI_COMM_SELF)
    pass_on(PMPI_Comm_set_attr(handle, key.get(), nullptr));
  const std::lock_guard table_lock(communicators_mutex);
  Communicator* const made = ((*communicators)[handle] = std::make_shared<Communicator>(handle)).get();
  if (handle == MPI_COMM_WORLD) world_communicator = made;
  return *made;
}

Communicator* Communicator::with_id(Topic id) {
  const std::lock_guard lock(communicators_mutex);
  const auto found =
      std::ranges::find(*communicators, id, [](const auto& item) { return item.second->id(); });
  return found == communicators->end() ? nullptr : found->second.get();
}

void Communicator::enter(MPI_Comm handle, Topic id) {
  if (auto earlier = find_communicator(handle); earlier && earlier->being_freed_)
    forget_communicator(std::move(earlier));
  Communicator& made = of(handle);
  made.id_ = id;
  made.may_get_id_ = id == 0;
}

int Communicator::free(MPI_Comm handle, const std::function<int()>& native) {
  auto known = handle == MPI_COMM_WORLD || handle == MPI_COMM_SELF ? nullptr : find_communicator(handle);
  if (known) known->being_freed_ = true;
  const int code = native();
  if (known && code != MPI_SUCCESS) known->being_freed_ = false;
  if (known && code == MPI_SUCCESS) forget_communicator(std::move(known));
  return code;
}

void Communicator::forget_all() {
  const Lock lock;
  KnownCommunicators all;
  const std::lock_guard table_lock(communicators_mutex);
  all.swap(*communicators);
  world_communicator = nullptr;
}

void Communicator::forget_groups() {
  const std::lock_guard table_lock(communicators_mutex);
  for (const auto& [handle, known] : *communicators) {
    known->group_.reset();
    known->may_get_id_ = known->may_get_id_ && engine().job.agreed().all_have_helpers != 0;
  }
}

const std::shared_ptr<Group>& Communicator::group() {
  if (!group_) group_ = std::make_shared<Group>(handle_);
  return group_;
}

// A session's communicator may be made before MPI_Init, and get its id afterwards. Each reduction on an
// intercommunicator gives a group the other's result.
void Communicator::agree_on_id() {
  if (!may_get_id_ || !engine().job.cooperates()) return;
  may_get_id_ = false;
  {
    const Lock lock;
    if (engine().outlived_world || !group()->is_in_job()) return;
  }
  static std::atomic<std::uint32_t> ids_proposed{0};
  std::int64_t id = std::int64_t{engine().job.rank()} << 32U | ++ids_proposed;
  int inter = 0;
  PMPI_Comm_test_inter(handle_, &inter);
  for (int step = 0; step <= inter; ++step) {
    std::int64_t theirs = 0;
    pass_on(call_blocking([&] { return PMPI_Allreduce(&id, &theirs, 1, MPI_INT64_T, MPI_MAX, handle_); }));
    id = std::max(id, theirs);
  }
  id_ = subtopic(topics::communicators, narrow<std::uint64_t>(id));
}

void CommunicatorRef::Release::operator()(Communicator* held) const {
  if (--held->holders_ > 0 || !std::exchange(held->freed_, false)) return;
  postponed->push_back(held->handle_);
  any_free_postponed = true;
}

void free_postponed_communicators() {
  std::vector<MPI_Comm> handles;
  {
    const Lock lock;
    handles.swap(*postponed);
    any_free_postponed = false;
  }
  hand_over();
  for (MPI_Comm handle : handles) Communicator::free(handle, [&] { return PMPI_Comm_free(&handle); });
}

}  // namespace ferry
