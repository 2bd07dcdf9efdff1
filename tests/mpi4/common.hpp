// Plain MPI programs for two ranks, each of which starts and ends MPI in its own way.
#pragma once
#include <mpi.h>

#include <string>
#include <vector>

#define EXPECT(condition) scenario::expect(condition, #condition, __FILE__, __LINE__)

namespace scenario {

// Notes a failure and goes on, so that no rank leaves early.
void expect(bool holds, const char* condition, const char* file, int line);

// Makes `run` what the program does when its argument is `name`.
struct Scenario {
  Scenario(const char* name, void (*run)());
};

// One count for `eager`, and one that takes a ticket where it can.
constexpr int few = 8, many = 1 << 18;

std::vector<int> counting(int count, int first, int step = 1);

class GpuInts {
 public:
  explicit GpuInts(const std::vector<int>& values);
  explicit GpuInts(int count) : GpuInts(counting(count, -1, 0)) {}
  GpuInts(const GpuInts&) = delete;
  GpuInts& operator=(const GpuInts&) = delete;
  ~GpuInts();
  void* data() const { return data_; }
  std::vector<int> read() const;

 private:
  std::size_t count_;
  void* data_ = nullptr;
};

// A session, with a communicator of both ranks that returns its errors.
struct Session {
  explicit Session(const char* tag, MPI_Info info = MPI_INFO_NULL);
  MPI_Comm new_comm(const char* tag, MPI_Info info = MPI_INFO_NULL) const;
  void finalize();

  MPI_Session handle = MPI_SESSION_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
};

int rank_in(MPI_Comm comm);
long long counter(const char* name);
// The same on both ranks. Collective.
std::string scratch_path(MPI_Comm comm);

}  // namespace scenario
