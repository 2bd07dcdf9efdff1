#include "user_object.hpp"

#include <chrono>
#include <climits>
#include <condition_variable>
#include <deque>
#include <thread>

// The program's references are counted apart from those of graphs, so that it cannot release theirs.
struct CUuserObject_st {
  std::weak_ptr<void> life;
  ferry::sim::UserReferences of_program;
  std::uint64_t program_count;
};

namespace ferry::sim {
namespace {

// One thread runs all destructors, late and without the lock.
class DestructorThread {
 public:
  DestructorThread() {
    std::thread([this] { run(); }).detach();
  }

  void add(CUhostFn function, void* argument) {
    queue_.push_back({function, argument});
    added_.notify_one();
  }

 private:
  struct Call {
    CUhostFn function;
    void* argument;
  };

  [[noreturn]] void run() {
    prohibit_calls_from_this_thread();
    for (;;) {
      const Call next = take();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      next.function(next.argument);
    }
  }

  Call take() {
    std::unique_lock lock(mutex());
    added_.wait(lock, [&] { return !queue_.empty(); });
    const Call next = queue_.front();
    queue_.pop_front();
    return next;
  }

  std::deque<Call> queue_;
  std::condition_variable added_;
};

void destroy_later(CUhostFn function, void* argument) {
  static auto* const thread = new DestructorThread;
  thread->add(function, argument);
}

void check_count(unsigned count) { require(count > 0 && count <= INT_MAX); }

void release_references(CUuserObject object, unsigned count) {
  check_count(count);
  require(object != nullptr && count <= object->program_count);
  object->program_count -= count;
  if (object->program_count == 0) object->of_program.reset();
}

}  // namespace

UserReferences take_references(CUuserObject object, unsigned count, bool move) {
  check_count(count);
  require(object != nullptr && !object->life.expired());
  UserReferences references = object->life.lock();
  if (move) release_references(object, count);
  return references;
}

FERRY_SIM_EXPORT CUresult cuUserObjectCreate(CUuserObject* object, void* resource, CUhostFn destructor,
                                             unsigned count, unsigned flags) {
  static auto* const all = new std::deque<CUuserObject_st>;
  return entry(__func__, [&] {
    check_count(count);
    require(object != nullptr && destructor != nullptr && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    const UserReferences life(resource, [destructor](void* dead) { destroy_later(destructor, dead); });
    *object = &all->emplace_back(CUuserObject_st{life, life, count});
  });
}

FERRY_SIM_EXPORT CUresult cuUserObjectRetain(CUuserObject object, unsigned count) {
  return entry(__func__, [&] {
    UserReferences references = take_references(object, count, false);
    object->of_program = std::move(references);
    object->program_count += count;
  });
}

FERRY_SIM_EXPORT CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  return entry(__func__, [&] { release_references(object, count); });
}

}  // namespace ferry::sim
