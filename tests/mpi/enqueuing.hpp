// What the tests of enqueued calls share.
#pragma once
#include "mpi/common.hpp"

namespace test {

class OwnStream {
 public:
  explicit OwnStream(unsigned kind = cudaStreamNonBlocking) {
    must(cudaStreamCreateWithFlags(&stream_, kind));
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() {
    finish();
    must(cudaStreamDestroy(stream_));
  }
  operator cudaStream_t() const { return stream_; }  // NOLINT(google-explicit-constructor)

  void finish() const { must(cudaStreamSynchronize(stream_)); }
  void fill(const Array& array, int value) const {
    must(cudaMemsetAsync(array.data(), value, as_size(array.size()), stream_));
  }
  void copy(void* to, const void* from, std::size_t bytes) const {
    must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
  }

 private:
  cudaStream_t stream_ = nullptr;
};

// What `work` puts on the stream, captured in global mode.
class Graph {
 public:
  Graph(cudaStream_t stream, const std::function<void()>& work) : stream_(stream) {
    cudaGraph_t graph = nullptr;
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    must(cudaStreamEndCapture(stream, &graph));
    must(cudaGraphInstantiateWithFlags(&graph_, graph, 0));
    must(cudaGraphDestroy(graph));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { must(cudaGraphExecDestroy(graph_)); }

  void replay() const { must(cudaGraphLaunch(graph_, stream_)); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t graph_ = nullptr;
};

// Whether every pair of ranks can leave its data to the streams.
inline bool all_can_enqueue() {
  return ferry::settings().helper_thread && has_teams_for_nonblocking_calls() &&
         (same_node(0, ranks - 1) || !over_aware_mpi);
}

// The error of the first MPI call to have one, within a few seconds.
inline int late_error(MPI_Comm comm) {
  int code = MPI_SUCCESS;
  for (int left = 5000, found = 0; left > 0 && code == MPI_SUCCESS; --left) {
    code = MPI_Iprobe(MPI_ANY_SOURCE, 99, comm, &found, MPI_STATUS_IGNORE);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return code;
}

}  // namespace test
