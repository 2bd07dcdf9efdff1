// A driver call that can wait for a kernel holds up only the thread that makes it. The first use of each
// resource is what makes such calls, so this test needs a job of its own, with --threads.
#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "harness/simulator.hpp"
#include "harness/window.hpp"

namespace test {
namespace {

constexpr std::array calls_that_wait{"cuMemAlloc",         "cuMemFree",           "cuMemHostRegister",
                                     "cuIpcOpenMemHandle", "cuIpcCloseMemHandle", "cuModuleLoadData"};

// Keeps each of those calls from starting until a thread of its own has passed a host message to itself.
class Bystander {
 public:
  Bystander() {
    MPI_Comm_dup(MPI_COMM_SELF, &comm_);
    thread_ = std::thread([this] { serve(); });
    instance = this;
    set_driver_hook([](const char* call) {
      const std::shared_lock lock(instance_mutex);
      if (instance != nullptr) instance->hold(call);
    });
  }
  Bystander(const Bystander&) = delete;
  Bystander& operator=(const Bystander&) = delete;
  ~Bystander() {
    set_driver_hook(nullptr);
    {
      const std::scoped_lock lock(instance_mutex, mutex_);
      instance = nullptr;
      stopping_ = true;
    }
    changed_.notify_all();
    thread_.join();
    MPI_Comm_free(&comm_);
  }

  bool has_seen(const std::string& call) {
    const std::lock_guard lock(mutex_);
    return seen_.contains(call);
  }
  bool was_held_up_by(const std::string& call) {
    const std::lock_guard lock(mutex_);
    return held_up_by_.contains(call);
  }

 private:
  void hold(const std::string& call) {
    if (std::ranges::find(calls_that_wait, call) == calls_that_wait.end()) return;
    std::unique_lock lock(mutex_);
    // Its own MPI calls drive progress, and so may be the ones that reach the driver.
    if (std::this_thread::get_id() == thread_.get_id() || held_up_by_.contains(call)) return;
    const int turn = ++asked_;
    changed_.notify_all();
    if (!changed_.wait_for(lock, std::chrono::seconds(5), [&] { return answered_ >= turn; }))
      held_up_by_.insert(call);
    seen_.insert(call);
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return stopping_ || asked_ > answered_; });
      if (stopping_) return;
      const int turn = asked_;
      lock.unlock();
      pass_to_self(turn);
      lock.lock();
      answered_ = turn;
      changed_.notify_all();
    }
  }

  void pass_to_self(int value) const {
    int received = 0;
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(&received, 1, MPI_INT, 0, 0, comm_, &requests[0]);
    MPI_Isend(&value, 1, MPI_INT, 0, 0, comm_, &requests[1]);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    EXPECT_EQ(received, value);
  }

  // The helper thread may still be in the hook when the test ends.
  static inline std::shared_mutex instance_mutex;
  static inline Bystander* instance = nullptr;

  MPI_Comm comm_ = MPI_COMM_NULL;
  std::mutex mutex_;
  std::condition_variable changed_;
  int asked_ = 0, answered_ = 0;
  bool stopping_ = false;
  std::set<std::string> seen_, held_up_by_;
  std::thread thread_;
};

void send_on_each_route() {
  for (const Memory memory : {Memory::device, Memory::pool}) {
    for (const std::size_t bytes : one_size_per_route()) {
      const Array out(memory, pattern(bytes, seed_of(rank)));
      const Array in(memory, Bytes(bytes));
      ring(out, in);
      EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
    }
  }
}

void send_an_irregular_type() {
  const std::size_t bytes = 8 * one_size_per_route()[2];
  std::vector<int> offsets;
  Bytes expected(bytes);
  const Bytes sent = pattern(bytes, seed_of(previous));
  for (std::size_t at = 0; at + 4 <= bytes; at += 5 + offsets.size() % 7) {
    offsets.push_back(static_cast<int>(at));
    std::memcpy(&expected[at], &sent[at], 4);
  }
  MPI_Datatype listed = MPI_DATATYPE_NULL;
  MPI_Type_create_indexed_block(static_cast<int>(offsets.size()), 4, offsets.data(), MPI_BYTE, &listed);
  const Type type(listed);
  const Array out(Memory::device, pattern(bytes, seed_of(rank)));
  const Array in(Memory::device, Bytes(bytes));
  MPI_Sendrecv(out.data(), 1, type, next, 0, in.data(), 1, type, previous, 0, world, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(in.read(), expected));
}

void reduce_a_large_array() {
  const std::size_t count = one_size_per_route()[2];
  for (const Memory memory : {Memory::device, Memory::pool}) {
    const Array array(memory, bytes_of(std::vector(count, 1)));
    MPI_Allreduce(MPI_IN_PLACE, array.data(), static_cast<int>(count), MPI_INT, MPI_SUM, world);
    EXPECT_TRUE(same(array.read(), bytes_of(std::vector(count, ranks))));
  }
}

// Ferry allocates and frees this window's memory itself.
void put_into_an_allocated_window() {
  const std::size_t bytes = one_size_per_route()[2];
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "ferry_memory_kind", device_kind().c_str());
  void* base = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate(static_cast<MPI_Aint>(bytes), 1, info, world, &base, &window);
  MPI_Info_free(&info);
  const Array out(Memory::device, pattern(bytes, seed_of(rank)));
  MPI_Win_fence(0, window);
  MPI_Put(out.data(), out.size(), MPI_BYTE, next, 0, out.size(), MPI_BYTE, window);
  MPI_Win_fence(0, window);
  Bytes arrived(bytes);
  must(cudaMemcpy(arrived.data(), base, bytes, cudaMemcpyDefault));
  EXPECT_TRUE(same(arrived, pattern(bytes, seed_of(previous))));
  MPI_Win_free(&window);
}

// Ferry closes the mapping of a peer's freed buffer in its own time.
void free_a_mapped_buffer(Bystander& bystander) {
  ring(Array(Memory::device, Bytes(4 * MiB)), Array(Memory::device, Bytes(4 * MiB)));
  for (int tries = 0; tries < 500 && !on_any_rank(bystander.has_seen("cuIpcCloseMemHandle")); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

TEST(DriverWaits, AnotherThreadsCallsCompleteMeanwhile) {
  if (!on_simulator()) GTEST_SKIP() << "needs the simulator";
  Bystander bystander;
  send_on_each_route();
  send_an_irregular_type();
  reduce_a_large_array();
  free_a_mapped_buffer(bystander);
  put_into_an_allocated_window();
  for (const char* call : calls_that_wait) {
    EXPECT_TRUE(on_any_rank(bystander.has_seen(call))) << call;
    EXPECT_FALSE(bystander.was_held_up_by(call)) << call;
  }
}

}  // namespace
}  // namespace test
