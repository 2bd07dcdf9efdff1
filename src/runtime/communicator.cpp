#include "runtime/communicator.hpp"

#include "compat/lazy_handle.hpp"
#include "runtime/engine.hpp"
#include "runtime/postponed.hpp"

namespace ferry {
namespace {

using KnownCommunicators = std::unordered_map<MPI_Comm, std::shared_ptr<Communicator>>;

// A table of Ferry's own, since a callback that deletes an attribute may still use the communicator. Its
// mutex is taken last, and never round a call.
std::mutex communicators_mutex;
auto* const communicators = new KnownCommunicators;
constinit std::atomic<Communicator*> world_communicator{nullptr};
// Under the lock.
constinit std::array<Topic, 256> freed_ids{};
constinit std::size_t ids_freed = 0;

// What a thread has looked up, which holds until any communicator is forgotten.
constinit std::atomic<std::uint64_t> table_version{1};
struct RecentCommunicators {
  std::uint64_t version = 0;
  std::array<Communicator*, 4> known{};
  std::array<MPI_Comm, 4> handles{};
  unsigned next = 0;
};
[[gnu::tls_model("initial-exec")]] thread_local constinit RecentCommunicators recent_communicators;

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
    ++table_version;
  }
  freed_ids[ids_freed++ % freed_ids.size()] = known->id();
  known.reset();
}

}  // namespace

Communicator* Communicator::if_known(MPI_Comm handle) {
  return handle == MPI_COMM_WORLD ? world_communicator.load() : look_up(handle);
}

[[gnu::noinline]] Communicator* Communicator::look_up(MPI_Comm handle) {
  RecentCommunicators& recent = recent_communicators;
  if (const std::uint64_t version = table_version.load(); recent.version != version) recent = {version};
  for (std::size_t i = 0; i < recent.known.size(); ++i) {
    if (recent.handles[i] == handle && recent.known[i] != nullptr) return recent.known[i];
  }
  const std::size_t slot = recent.next++ % recent.known.size();
  recent.handles[slot] = handle;
  return recent.known[slot] = find_communicator(handle).get();
}

// The attribute is for a communicator that is freed behind Ferry's back. MPI_Finalize deletes those of the
// two predefined ones while requests may still use them, and a program with only sessions has neither.
void Communicator::introduce() {
  static constinit CommKey key([](MPI_Comm freed, int, void*, void*) -> int {
    if (auto known = find_communicator(freed); known && !known->being_freed_)
      forget_communicator(std::move(known));
    return MPI_SUCCESS;
  });
  int inter = 0;
  pass_on(PMPI_Comm_test_inter(handle_, &inter));
  place_.inter = inter != 0;
  PMPI_Comm_rank(handle_, &place_.rank);
  PMPI_Comm_size(handle_, &place_.size);
  place_.peers = place_.size;
  if (place_.inter) PMPI_Comm_remote_size(handle_, &place_.peers);
  if (handle_ == MPI_COMM_WORLD || place_.inter || place_.size > 1) host_mpi_has_world = true;
  if (handle_ != MPI_COMM_WORLD && handle_ != MPI_COMM_SELF)
    pass_on(PMPI_Comm_set_attr(handle_, key.get(), nullptr));
}

Communicator& Communicator::of(MPI_Comm handle) {
  Communicator* const known = if_known(handle);
  return known != nullptr ? *known : meet(handle);
}

[[gnu::noinline]] Communicator& Communicator::meet(MPI_Comm handle) {
  const Lock lock;
  if (Communicator* const known = if_known(handle)) return *known;
  const auto made = std::make_shared<Communicator>(handle);
  made->introduce();
  const std::lock_guard table_lock(communicators_mutex);
  (*communicators)[handle] = made;
  if (handle == MPI_COMM_WORLD) world_communicator = made.get();
  return *made;
}

Communicator* Communicator::with_id(Topic id) {
  const std::lock_guard lock(communicators_mutex);
  const auto found =
      std::ranges::find(*communicators, id, [](const auto& item) { return item.second->id(); });
  return found == communicators->end() ? nullptr : found->second.get();
}

bool Communicator::was_freed_lately(Topic id) { return std::ranges::count(freed_ids, id) > 0; }

void Communicator::enter(MPI_Comm handle, Topic id) {
  if (auto earlier = find_communicator(handle); earlier && earlier->being_freed_)
    forget_communicator(std::move(earlier));
  Communicator& made = of(handle);
  if (std::exchange(made.expected_, false)) made.introduce();
  made.id_ = id;
  made.may_get_id_ = id == 0;
}

void Communicator::expect(MPI_Comm handle, Topic id) {
  if (auto earlier = find_communicator(handle)) forget_communicator(std::move(earlier));
  const auto made = std::make_shared<Communicator>(handle);
  made->id_ = id;
  made->expected_ = true;
  const std::lock_guard table_lock(communicators_mutex);
  (*communicators)[handle] = made;
}

bool Communicator::postpone_free() {
  int holders = holders_;
  while (holders > 0 && !holders_.compare_exchange_weak(holders, holders + freed)) continue;
  return holders > 0;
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
  ++table_version;
  world_communicator = nullptr;
}

void Communicator::forget_groups() {
  const std::lock_guard table_lock(communicators_mutex);
  for (const auto& [handle, known] : *communicators) {
    known->group_.reset();
    known->may_get_id_ = known->may_get_id_ && engine().job.all_have(Threading::helper);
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
  for (int step = place_.inter ? 2 : 1; step > 0; --step) {
    std::int64_t theirs = 0;
    pass_on(call_blocking([&] { return PMPI_Allreduce(&id, &theirs, 1, MPI_INT64_T, MPI_MAX, handle_); }));
    id = std::max(id, theirs);
  }
  id_ = subtopic(topics::communicators, narrow<std::uint64_t>(id));
}

[[gnu::noinline]] void CommunicatorRef::release(Communicator* held) {
  if (--held->holders_ != Communicator::freed) return;
  held->holders_ = 0;
  postpone([handle = held->handle_]() mutable {
    Communicator::free(handle, [&] { return PMPI_Comm_free(&handle); });
  });
}

}  // namespace ferry
