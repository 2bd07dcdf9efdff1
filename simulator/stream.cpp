#include "stream.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>

namespace ferry::sim {

using Clock = std::chrono::steady_clock;

// The moment at which a stream has finished `count` tasks.
struct Point {
  CUstream stream = nullptr;
  std::uint64_t count = 0;
};

struct Task {
  std::function<void()> work;
  std::vector<Point> after;
  Clock::time_point due;
  bool on_host = false;          // a host function, which gets a thread of its own
  std::function<bool()> step{};  // in place of `work`
};

}  // namespace ferry::sim

struct CUstream_st {
  CUcontext context;
  unsigned long long context_id;
  bool blocking;
  std::deque<ferry::sim::Task> tasks{};
  std::uint64_t finished = 0;
  bool in_host_function = false;
};

struct CUevent_st {
  CUcontext context;
  unsigned long long context_id;
  std::vector<ferry::sim::Point> points{};
};

namespace ferry::sim {
namespace {

constexpr std::chrono::microseconds lateness{40};

std::condition_variable_any& changed() {
  static auto* const signal = new std::condition_variable_any;
  return *signal;
}

bool reached(const std::vector<Point>& points) {
  return std::ranges::all_of(points,
                             [](const Point& point) { return point.stream->finished >= point.count; });
}

// What new work on a stream waits for. The default stream and blocking streams wait for each other.
std::vector<Point> tails_before(CUstream stream) {
  CUstream legacy = stream->context->legacy;
  std::vector<Point> tails;
  for (CUstream other : stream->context->streams) {
    const bool linked =
        other == stream || (stream->blocking && other->blocking && (stream == legacy || other == legacy));
    if (linked && !other->tasks.empty()) tails.push_back({other, other->finished + other->tasks.size()});
  }
  return tails;
}

void retire(CUstream stream) {
  stream->tasks.pop_front();
  ++stream->finished;
}

// Returns false if it is work that waits.
bool run_first(CUstream stream) {
  Task& task = stream->tasks.front();
  if (task.on_host) {
    stream->in_host_function = true;
    std::thread([stream, work = task.work] {
      work();
      const std::lock_guard lock(mutex());
      stream->in_host_function = false;
      retire(stream);
      changed().notify_all();
    }).detach();
    return true;
  }
  try {
    if (stream->context->sticky == CUDA_SUCCESS && task.work) task.work();
    if (stream->context->sticky == CUDA_SUCCESS && task.step && !task.step()) {
      task.due = Clock::now() + lateness;
      return false;
    }
  } catch (const Failure& failure) {
    stream->context->sticky = failure.result;
  }
  retire(stream);
  return true;
}

bool can_start(CUstream stream) {
  return !stream->tasks.empty() && !stream->in_host_function && reached(stream->tasks.front().after);
}

// Runs what is due, and returns when the next task will be.
Clock::time_point run_due() {
  Clock::time_point next = Clock::time_point::max();
  for (bool ran = true; std::exchange(ran, false);) {
    next = Clock::time_point::max();
    for (CUcontext context : all_contexts()) {
      for (CUstream stream : context->streams) {
        while (can_start(stream) && stream->tasks.front().due <= Clock::now() && run_first(stream))
          ran = true;
        if (can_start(stream)) next = std::min(next, stream->tasks.front().due);
      }
    }
  }
  return next;
}

[[noreturn]] void work_in_background() {
  std::unique_lock lock(mutex());
  for (;;) changed().wait_until(lock, std::min(run_due(), Clock::now() + std::chrono::hours(1)));
}

void push(CUstream stream, Task task) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(work_in_background).detach(); });
  std::ranges::copy(tails_before(stream), std::back_inserter(task.after));
  task.due = Clock::now() + lateness;
  stream->tasks.push_back(std::move(task));
  if (stream->tasks.size() == 1) changed().notify_all();
}

// Runs only what the points depend on, and leaves other streams late.
void run_up_to(const std::vector<Point>& points) {
  for (const Point& point : points) {
    while (point.stream->finished < point.count) {
      if (point.stream->in_host_function) {
        changed().wait(mutex());
      } else if (can_start(point.stream)) {
        if (!run_first(point.stream)) changed().wait_for(mutex(), lateness);
      } else {
        run_up_to(std::vector(point.stream->tasks.front().after));
      }
    }
  }
  if (!points.empty()) changed().notify_all();
}

template <class Handle>
Handle valid(Handle handle) {
  require(handle != nullptr, CUDA_ERROR_INVALID_HANDLE);
  require(handle->context->alive && handle->context->id == handle->context_id,
          CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(handle->context->sticky == CUDA_SUCCESS, handle->context->sticky);
  return handle;
}

}  // namespace

CUstream new_stream(CUctx_st& context, bool blocking) {
  static auto* const all = new std::deque<CUstream_st>;
  return context.streams.emplace_back(&all->emplace_back(CUstream_st{&context, context.id, blocking}));
}

CUstream resolve(CUstream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY) return current_context().legacy;
  if (stream != CU_STREAM_PER_THREAD) return valid(stream);
  thread_local CUstream own = nullptr;
  if (own == nullptr || own->context_id != current_context().id) own = new_stream(current_context(), true);
  return own;
}

CUctx_st& context_of(CUstream resolved) { return *resolved->context; }

void enqueue(CUstream resolved, std::function<void()> work) { push(resolved, {std::move(work), {}, {}}); }

void enqueue_steps(CUstream resolved, std::function<bool()> step) {
  push(resolved, {{}, {}, {}, false, std::move(step)});
}

void finish(CUstream resolved) {
  run_up_to(tails_before(resolved));
  valid(resolved);
}

void finish_all(CUctx_st& context) {
  for (CUstream stream : std::vector(context.streams)) run_up_to(tails_before(stream));
}

FERRY_SIM_EXPORT CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return entry(__func__, [&] { *least = *greatest = 0; });
}

FERRY_SIM_EXPORT CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  return entry(__func__,
               [&] { *stream = new_stream(current_context(), (flags & CU_STREAM_NON_BLOCKING) == 0); });
}

FERRY_SIM_EXPORT CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

FERRY_SIM_EXPORT CUresult cuStreamDestroy(CUstream stream) {
  return entry(__func__, [&] {
    if (valid(stream)->tasks.empty()) std::erase(stream->context->streams, stream);
  });
}

FERRY_SIM_EXPORT CUresult cuStreamQuery(CUstream stream) {
  return entry(__func__, [&] { require(reached(tails_before(resolve(stream))), CUDA_ERROR_NOT_READY); });
}

FERRY_SIM_EXPORT CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return entry(__func__, [&] { *context = &context_of(resolve(stream)); });
}

FERRY_SIM_EXPORT CUresult cuStreamSynchronize(CUstream stream) {
  return entry(__func__, [&] { finish(resolve(stream)); });
}

FERRY_SIM_EXPORT CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return entry(__func__, [&] { push(resolve(stream), {[] {}, valid(event)->points, {}}); });
}

FERRY_SIM_EXPORT CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return entry(__func__, [&] { push(resolve(stream), {[=] { function(argument); }, {}, {}, true}); });
}

FERRY_SIM_EXPORT CUresult cuEventCreate(CUevent* event, unsigned) {
  static auto* const all = new std::deque<CUevent_st>;
  return entry(__func__, [&] {
    *event = &all->emplace_back(CUevent_st{&current_context(), current_context().id});
  });
}

FERRY_SIM_EXPORT CUresult cuEventDestroy(CUevent event) {
  return entry(__func__, [&] { valid(event)->context_id = 0; });
}

FERRY_SIM_EXPORT CUresult cuEventRecord(CUevent event, CUstream stream) {
  return entry(__func__, [&] {
    require(valid(event)->context == resolve(stream)->context, CUDA_ERROR_INVALID_HANDLE);
    event->points = tails_before(resolve(stream));
  });
}

FERRY_SIM_EXPORT CUresult cuEventQuery(CUevent event) {
  return entry(__func__, [&] { require(reached(valid(event)->points), CUDA_ERROR_NOT_READY); });
}

FERRY_SIM_EXPORT CUresult cuEventSynchronize(CUevent event) {
  return entry(__func__, [&] { run_up_to(std::vector(valid(event)->points)); });
}

}  // namespace ferry::sim
