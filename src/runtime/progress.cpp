#include "runtime/progress.hpp"

#include <list>

#include "compat/gpu_aware_mpi.hpp"

namespace ferry {

using ProgressEntries = std::list<ProgressEntry, RecyclingAllocator<ProgressEntry>>;

struct ProgressEntry {
  Task<> task;
  ProgressEntries* list = nullptr;
  ProgressEntries::iterator self{};
  bool woken = false;  // while it ran
  bool calls_mpi = false;
};

namespace {

// An entry is `running` while a thread polls it, so that one which gives up the lock keeps it to itself.
struct Service {
  void (*look)();
  bool running = false;
};
struct ProgressList {
  ProgressEntries ready, next_round, parked, running;
  ProgressEntries held_back;  // from a helper that may not call MPI
  std::vector<Service> services;
};
auto* const progress_list = new ProgressList;

constinit int watched = 0;
constinit std::atomic<std::uint64_t> rounds{0}, additions{0};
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

void submit_batches() noexcept {
  gpu::submit_streams();
  if (flush_control_messages != nullptr) flush_control_messages();
}

void note_addition() {
  additions.store(work_added() + 1, std::memory_order_relaxed);
  tell_helper();
}

void run(ProgressEntry& entry) noexcept {
  if (entry.calls_mpi && !may_call_mpi()) return move_to(progress_list->held_back, entry);
  move_to(progress_list->running, entry);
  ProgressEntry* const outer = std::exchange(current_entry, &entry);
  const bool outer_wants_polling = std::exchange(wants_polling, false);
  entry.woken = false;
  const bool over = entry.task.poll();
  const bool polled = std::exchange(wants_polling, outer_wants_polling) || entry.woken;
  current_entry = outer;
  if (over) return retire(entry);
  if (entry.calls_mpi && !may_call_mpi()) return move_to(progress_list->held_back, entry);
  move_to(polled ? progress_list->next_round : progress_list->parked, entry);
}

}  // namespace

void spawn(Task<> task) { add_entry(std::move(task)); }
void spawn_now(Task<> task) { run(add_entry(std::move(task))); }
void add_service(void (*look)()) { progress_list->services.push_back({look}); }

bool keep_to_mpi_threads() {
  if (current_entry != nullptr) current_entry->calls_mpi = true;
  return may_call_mpi();
}

void wake_tasks_that_call_mpi() {
  for (auto next = progress_list->parked.begin(); next != progress_list->parked.end();) {
    if (ProgressEntry& entry = *next++; entry.calls_mpi) move_to(progress_list->ready, entry);
  }
}

void clear_progress_list() {
  for (bool any = true; std::exchange(any, false);) {
    for (ProgressEntries* list : {&progress_list->ready, &progress_list->next_round, &progress_list->parked,
                                  &progress_list->held_back}) {
      for (; !list->empty(); any = true) retire(list->front());
    }
  }
  progress_list->services.clear();
  urgent_count = watched = 0;
}

bool in_round() { return current_entry != nullptr || in_service; }

// A task may give up the lock, so several threads can be in a round at once.
bool advance(Round round) noexcept {
  if (in_round() && Lock::nested()) return false;  // in a callback of the host MPI's
  rounds.store(rounds_made() + 1, std::memory_order_relaxed);
  const std::uint64_t before = steps_taken;
  const Round outer = std::exchange(current_round, round);
  const compat::ContextForHostMpi context;
  submit_batches();
  gpu::poll_fused_copies();
  ProgressList& all = *progress_list;
  for (Service& service : all.services) run(service);
  while (may_call_mpi() && !all.held_back.empty()) move_to(all.next_round, all.held_back.front());
  for (std::size_t left = tuning::tasks_per_round; left > 0 && !all.next_round.empty(); --left)
    move_to(all.ready, all.next_round.front());
  std::uint64_t counted = before;
  for (unsigned pass = 1;; ++pass) {
    for (std::size_t left = 2 * tuning::tasks_per_round; left > 0 && !all.ready.empty(); --left)
      run(all.ready.front());
    if (pass == tuning::passes_per_round ||
        steps_taken - std::exchange(counted, steps_taken) < tuning::steps_of_long_pass)
      break;
    for (Service& service : all.services) run(service);
  }
  submit_pending();
  current_round = outer;
  return steps_taken != before;
}

void submit_pending() noexcept {
  submit_batches();
  gpu::launch_fused_copies();
}

void count_urgent(int change) {
  urgent_count.store(urgent_count.load(std::memory_order_relaxed) + change, std::memory_order_release);
  if (change > 0) note_addition();
}

void count_watched(int change) {
  watched += change;
  if (change > 0) note_addition();
}

int work_count() { return urgent_count + watched; }
bool has_polled_tasks() { return !progress_list->ready.empty() || !progress_list->next_round.empty(); }
bool has_parked_tasks() { return !progress_list->parked.empty(); }
std::uint64_t work_added() { return additions.load(std::memory_order_relaxed); }
std::uint64_t rounds_made() { return rounds.load(std::memory_order_relaxed); }

void advance_unseen() noexcept {
  const std::uint64_t before = rounds_made();
  advance();
  rounds.store(before, std::memory_order_relaxed);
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
