// MPI_Request_get_status_all, _any and _some, on arrays that mix Ferry's requests with the host MPI's.
#include <algorithm>
#include <array>

#include "common.hpp"

namespace scenario {
namespace {

using Requests = std::array<MPI_Request, 4>;

struct Seen {
  explicit Seen(Requests& requests) {
    MPI_Request_get_status_all(4, requests.data(), &all, of_all.data());
    MPI_Request_get_status_any(4, requests.data(), &index, &any, &of_any);
    MPI_Request_get_status_some(4, requests.data(), &some, indices.data(), of_some.data());
  }
  int all = -1, any = -1, index = -1, some = -1;
  std::array<int, 4> indices{};
  std::array<MPI_Status, 4> of_all{}, of_some{};
  MPI_Status of_any{};
};

const Scenario peeking("peeking", [] {
  MPI_Init(nullptr, nullptr);
  const int peer = 1 - rank_in(MPI_COMM_WORLD);
  const GpuInts out(counting(many, 1 - peer));
  const GpuInts first(many);
  const GpuInts second(many);
  Requests requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Recv_init(second.data(), many, MPI_INT, peer, 2, MPI_COMM_WORLD, &requests[2]);
  Seen seen(requests);
  EXPECT(seen.all == 1 && seen.any == 1 && seen.index == MPI_UNDEFINED && seen.some == MPI_UNDEFINED);

  MPI_Irecv(first.data(), many, MPI_INT, peer, 1, MPI_COMM_WORLD, &requests[1]);
  MPI_Start(&requests[2]);
  seen = Seen(requests);
  EXPECT(seen.all == 0 && seen.any == 0 && seen.index == MPI_UNDEFINED && seen.some == 0);

  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Send(out.data(), many, MPI_INT, peer, 2, MPI_COMM_WORLD);
  while (Seen(requests).any == 0) continue;
  seen = Seen(requests);
  EXPECT(seen.all == 0 && seen.index == 2 && seen.of_any.MPI_TAG == 2);
  EXPECT(seen.some == 1 && seen.indices[0] == 2 && seen.of_some[0].MPI_SOURCE == peer);
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 50000000
  EXPECT(MPIX_Request_is_complete(requests[1]) == 0 && MPIX_Request_is_complete(requests[2]) == 1);
#endif
  EXPECT(second.read() == counting(many, peer));

  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Ibarrier(MPI_COMM_WORLD, &requests[3]);
  MPI_Send(out.data(), many, MPI_INT, peer, 1, MPI_COMM_WORLD);
  while (Seen(requests).all == 0) continue;
  seen = Seen(requests);
  int count = 0;
  MPI_Get_count(&seen.of_all[1], MPI_INT, &count);
  std::ranges::sort(seen.indices);
  EXPECT(count == many && seen.some == 3 && (seen.indices == std::array{0, 1, 2, 3}));
  EXPECT(first.read() == counting(many, peer));

  std::array<MPI_Status, 4> statuses{};
  MPI_Waitall(4, requests.data(), statuses.data());
  EXPECT(statuses[1].MPI_TAG == 1 && statuses[2].MPI_TAG == 2);
  MPI_Request_free(&requests[2]);
  MPI_Finalize();
});

}  // namespace
}  // namespace scenario
