// What several suites share.
#pragma once
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <thread>

#include "harness/simulator.hpp"
#include "harness/world.hpp"

namespace test {

// Runs `on_expiry` on another thread, unless it is destroyed in time.
class Deadline {
 public:
  Deadline(std::chrono::seconds limit, std::function<void()> on_expiry)
      : timer_(std::async(std::launch::async,
                          [this, limit, met = met_.get_future(), expire = std::move(on_expiry)] {
                            if (met.wait_for(limit) == std::future_status::ready) return;
                            expired_ = true;
                            expire();
                          })) {}
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline() { met_.set_value(); }
  bool expired() const { return expired_; }

 private:
  std::promise<void> met_;
  std::atomic<bool> expired_{false};
  std::future<void> timer_;
};

// Ends the job if its scope lasts a minute, since no test can recover from a deadlock.
inline Deadline watchdog() {
  return {std::chrono::seconds(60), [] {
            std::cerr << "Rank " << rank << " hangs in "
                      << testing::UnitTest::GetInstance()->current_test_info()->name() << '\n';
            std::_Exit(1);
          }};
}

// Collective. On a GPU, closing a mapping of freed memory waits for every stream, and until then the buffer
// in its place may be refused. The helpers close them all in a pause of this length.
inline void let_mappings_close() {
  MPI_Barrier(world);
  if (!on_simulator()) std::this_thread::sleep_for(std::chrono::milliseconds(700));
  MPI_Barrier(world);
}

// So many ints make a collective large, on one node and across several.
inline int large_int_count() { return static_cast<int>(ferry::settings().collective_threshold) + 3; }

inline Bytes repeated(int value, int count = large_int_count()) {
  return bytes_of(std::vector(as_size(count), value));
}

inline int allreduce_sum(const Array& array, MPI_Comm comm) {
  return MPI_Allreduce(MPI_IN_PLACE, array.data(), array.size() / 4, MPI_INT, MPI_SUM, comm);
}

inline MPI_Request iallreduce_sum(const Array& array, MPI_Comm comm) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, array.data(), array.size() / 4, MPI_INT, MPI_SUM, comm, &request);
  return request;
}

inline int wait_on(MPI_Request request) { return MPI_Wait(&request, MPI_STATUS_IGNORE); }

inline MPI_Comm idup_of(MPI_Comm comm) {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_idup(comm, &copy, &request);
  wait_on(request);
  return copy;
}

// Collective. A file name that all ranks of `comm` agree on.
inline std::string scratch_path(MPI_Comm comm) {
  int first_process = getpid();
  PMPI_Bcast(&first_process, 1, MPI_INT, 0, comm);
  return testing::TempDir() + "ferry-scratch-" + std::to_string(first_process);
}

// Collective. A new file, which closing deletes. It returns its errors.
inline MPI_File open_scratch(MPI_Comm comm, const std::string& path) {
  MPI_File file = MPI_FILE_NULL;
  EXPECT_EQ(MPI_File_open(comm, path.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                          MPI_INFO_NULL, &file),
            MPI_SUCCESS);
  return file;
}

// A figure from a file such as /proc/self/status.
inline std::size_t status_number(const std::string& path, const std::string& field) {
  std::ifstream status(path);
  std::string word;
  while (status >> word && word != field) continue;
  std::size_t number = 0;
  EXPECT_TRUE(status >> number) << field;
  return number;
}

// A size such as "RssAnon:".
inline std::size_t process_status_bytes(const std::string& field) {
  return status_number("/proc/self/status", field) * KiB;
}

}  // namespace test
