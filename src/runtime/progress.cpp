#include "runtime/progress.hpp"

#include <list>

#include "compat/gpu_aware_mpi.hpp"
#include "runtime/engine.hpp"

namespace ferry {

using ProgressEntries = std::list<ProgressEntry, RecyclingAllocator<ProgressEntry>>;

struct ProgressEntry {
  Task<> task;
  ProgressEntries* list = nullptr;
  ProgressEntries::iterator self{};
  bool woken = false;  // while it ran
};

namespace {

// An entry is `running` while a thread polls it, so that one which gives up the lock keeps it to itself.
struct Service {
  void (*look)();
  bool running = false;
};
struct ProgressList {
  ProgressEntries ready, next_round, parked, running;
  std::vector<Service> services;
};
auto* const progress_list = new ProgressList;

constinit std::atomic<int> urgent{0};
constinit int watched = 0;
constinit std::atomic<std::uint64_t> rounds{0};
[[gnu::tls_model("initial-exec")]] thread_local constinit ProgressEntry* current_entry = nullptr;
[[gnu::tls_model("initial-exec")]] thread_local constinit bool in_service = false;

void move_to(ProgressEntries& list, ProgressEntry& entry) {
  list.splice(list.end(), *std::exchange(entry.list, &list), entry.self);
}

ProgressEntry& add_entry(Task<> task) {
  ProgressEntries& ready = progress_list->ready;
  ProgressEntry& entry = ready.emplace_back(ProgressEntry{std::move(task), &ready});
  entry.self = std::prev(ready.end());
  count_urgent(1);
  return entry;
}

void retire(ProgressEntry& entry) {
  Task<> task = std::move(entry.task);
  count_urgent(-1);
  entry.list->erase(entry.self);
  complaining([&] { task.result(); });
}

void run(Service& service) {
  if (std::exchange(service.running, true)) return;
  const bool outer = std::exchange(in_service, true);
  complaining(service.look);
  in_service = outer;
  service.running = false;
}

void run(ProgressEntry& entry) noexcept {
  move_to(progress_list->running, entry);
  ProgressEntry* const outer = std::exchange(current_entry, &entry);
  const bool outer_wants_polling = std::exchange(wants_polling, false);
  entry.woken = false;
  const bool over = entry.task.poll();
  const bool polled = std::exchange(wants_polling, outer_wants_polling) || entry.woken;
  current_entry = outer;
  if (over) return retire(entry);
  move_to(polled ? progress_list->next_round : progress_list->parked, entry);
}

}  // namespace

void spawn(Task<> task) { add_entry(std::move(task)); }
void spawn_now(Task<> task) { run(add_entry(std::move(task))); }
void add_service(void (*look)()) { progress_list->services.push_back({look}); }

void clear_progress_list() {
  for (bool any = true; std::exchange(any, false);) {
    for (ProgressEntries* list :
         {&progress_list->ready, &progress_list->next_round, &progress_list->parked}) {
      for (; !list->empty(); any = true) retire(list->front());
    }
  }
  progress_list->services.clear();
  urgent = watched = 0;
}

// A task may give up the lock, so several threads can be in a round at once.
bool advance(Round round) noexcept {
  if ((current_entry != nullptr || in_service) && Lock::nested())
    return false;  // in a callback of the host MPI's
  rounds.store(rounds_made() + 1, std::memory_order_relaxed);
  const std::uint64_t before = steps_taken;
  const Round outer = std::exchange(current_round, round);
  const compat::ContextForHostMpi context;
  submit_pending();
  ProgressList& all = *progress_list;
  for (Service& service : all.services) run(service);
  for (std::size_t left = tuning::tasks_per_round; left > 0 && !all.next_round.empty(); --left)
    move_to(all.ready, all.next_round.front());
  for (std::size_t left = 2 * tuning::tasks_per_round; left > 0 && !all.ready.empty(); --left)
    run(all.ready.front());
  submit_pending();
  current_round = outer;
  return steps_taken != before;
}

void submit_pending() noexcept {
  gpu::submit_streams();
  if (flush_control_messages != nullptr) flush_control_messages();
}

void count_urgent(int change) {
  urgent.store(urgent.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  if (change > 0) engine().remind_helper();
}

void count_watched(int change) {
  watched += change;
  if (change > 0) engine().remind_helper();
}

bool has_work() { return !quiet() || watched > 0; }
bool quiet() { return urgent.load(std::memory_order_relaxed) == 0; }
std::uint64_t rounds_made() { return rounds.load(std::memory_order_relaxed); }

void hand_over() {
  if (quiet()) return;
  const Lock lock;
  // This round must not look like a thread that is driving.
  const std::uint64_t before = rounds_made();
  advance();
  rounds.store(before, std::memory_order_relaxed);
  const ProgressList& all = *progress_list;
  const bool transfers_pending = !all.parked.empty() || !all.ready.empty() || !all.next_round.empty();
  if (engine().helper != nullptr && transfers_pending) engine().helper->wake();
}

void WaitList::wake() {
  ProgressEntry* const entry = head_.next->entry;
  if (entry == nullptr) return;
  entry->woken = true;
  if (entry->list == &progress_list->parked) move_to(progress_list->ready, *entry);
}

// A task that is not on the progress list is polled by its owner anyway.
bool WaitList::Place::wait() {
  if (current_entry == nullptr || link_.entry != nullptr) return false;
  link_ = {list_.head_.previous, &list_.head_, current_entry};
  link_.previous->next = link_.next->previous = &link_;
  return false;
}

WaitList::Place::~Place() {
  if (link_.entry == nullptr) return;
  link_.previous->next = link_.next;
  link_.next->previous = link_.previous;
  list_.wake();
}

}  // namespace ferry
