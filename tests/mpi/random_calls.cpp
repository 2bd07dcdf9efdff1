#include "mpi/random_calls.hpp"

#include <numeric>

#include "mpi/common.hpp"

namespace test {
namespace {

using Byte = std::uint8_t;

MPI_Datatype three_of_six(const std::array<int, 3>& places) {
  MPI_Datatype listed = MPI_DATATYPE_NULL;
  MPI_Datatype resized = MPI_DATATYPE_NULL;
  MPI_Type_create_indexed_block(3, 1, places.data(), MPI_INT, &listed);
  MPI_Type_create_resized(listed, 0, 6 * sizeof(int), &resized);
  MPI_Type_free(&listed);
  MPI_Type_commit(&resized);
  return resized;
}

void start_twice(MPI_Request request) {
  for (int round = 0; round < 2; ++round) {
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Request_free(&request);
}

// A rank gives none, all or half.
std::vector<int> uneven_counts(int count) {
  std::vector<int> counts(as_size(ranks));
  for (int each = 0; each < ranks; ++each)
    counts[as_size(each)] = std::array{count, 0, count / 2}.at(as_size(each % 3));
  return counts;
}

}  // namespace

RandomCalls::RandomCalls(unsigned seed, std::size_t room)
    : random_(seed), room_(room), spaced_(three_of_six({0, 2, 4})), listed_(three_of_six({5, 0, 1})) {
  const int periodic = 1;
  MPI_Cart_create(world, 1, &ranks, &periodic, 0, &ring_);
}

RandomCalls::~RandomCalls() {
  MPI_Type_free(&spaced_);
  MPI_Type_free(&listed_);
  MPI_Comm_free(&ring_);
}

// Short ones are as likely as long ones. A block for each rank, and two at least, must fit.
int RandomCalls::any_count(std::size_t element_bytes) {
  const int most = static_cast<int>((room_ - 16) / element_bytes / as_size(std::max(ranks, 2)));
  return 1 + below(std::max(1, most >> (2 * below(7))));
}

RandomCalls::Call RandomCalls::draw() {
  const int family = below(3);
  return family == 0 ? message() : family == 1 ? movement() : reduction();
}

RandomCalls::Call RandomCalls::message() {
  const int form = below(7);
  const int typing = below(3);
  const int count = any_count(typing == 0 ? 1 : 6 * sizeof(int));
  const Block sent =
      std::array<Block, 3>{{{MPI_BYTE, count}, {spaced_, count}, {MPI_INT, 3 * count}}}.at(as_size(typing));
  const Block taken = typing == 0
                          ? Block{MPI_BYTE, count + below(200) * below(2) * static_cast<int>(count < 1000)}
                          : Block{listed_, count};
  const int offset = typing == 0 ? below(16) : 4 * below(4);
  const auto make = [=](Byte* out, Byte* in) {
    out += offset;
    std::array<MPI_Request, 2> both{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Status status{};
    if (form == 0)
      MPI_Sendrecv(out, sent.count, sent.type, next, 1, in, taken.count, taken.type, previous, 1, world,
                   &status);
    if (form == 1) MPI_Sendrecv_replace(in, sent.count, sent.type, next, 2, previous, 2, world, &status);
    if (form == 2 || form == 3 || form == 4)
      MPI_Irecv(in, taken.count, taken.type, previous, form == 2 ? MPI_ANY_TAG : 3, world, both.data());
    if (form == 2 || form == 6) MPI_Isend(out, sent.count, sent.type, next, 3, world, &both[1]);
    if (form == 3) MPI_Ssend(out, sent.count, sent.type, next, 3, world);
    if (form == 4) MPI_Send(out, sent.count, sent.type, next, 3, world);
    if (form == 5) {
      MPI_Recv_init(in, taken.count, taken.type, previous, 4, world, both.data());
      MPI_Send_init(out, sent.count, sent.type, next, 4, world, &both[1]);
      MPI_Startall(2, both.data());
    }
    if (MPI_Message matched = MPI_MESSAGE_NULL; form == 6) {
      MPI_Mprobe(previous, 3, world, &matched, &status);
      EXPECT_EQ(count_of(status, sent.type), sent.count);
      MPI_Mrecv(in, taken.count, taken.type, &matched, &status);
    }
    MPI_Waitall(2, both.data(), MPI_STATUSES_IGNORE);
    for (MPI_Request& request : both) {
      if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    }
  };
  return {"message " + std::to_string(form) + " of " + std::to_string(count) + ", typing " +
              std::to_string(typing),
          make};
}

RandomCalls::Call RandomCalls::movement() {
  const int form = below(11);
  const int root = below(ranks);
  const bool derived = below(2) == 0;
  const int n = any_count(derived ? 6 * sizeof(int) : sizeof(int));
  MPI_Datatype from = derived ? spaced_ : MPI_INT;
  MPI_Datatype to = derived ? listed_ : MPI_INT;
  const auto make = [=, ring = ring_](Byte* out, Byte* in) {
    const std::vector<int> counts = uneven_counts(n);
    std::vector<int> places(counts.size());
    std::exclusive_scan(counts.begin(), counts.end(), places.begin(), 0);
    MPI_Request request = MPI_REQUEST_NULL;
    if (form == 0) MPI_Bcast(in, n, to, root, world);
    if (form == 1) MPI_Gather(out, n, from, in, n, to, root, world);
    if (form == 2)
      MPI_Scatterv(out, counts.data(), places.data(), from, in, counts[as_size(rank)], to, root, world);
    if (form == 3) MPI_Allgather(out, n, from, in, n, to, world);
    if (form == 4) MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_INT, in, counts.data(), places.data(), to, world);
    if (form == 5) MPI_Alltoall(out, n, from, in, n, to, world);
    if (form == 6) MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, in, n, to, world);
    if (form == 7) MPI_Neighbor_alltoall(out, n, from, in, n, to, ring);
    if (form == 8) MPI_Ineighbor_allgather(out, n, from, in, n, to, ring, &request);
    if (form == 9) MPI_Ialltoall(out, n, from, in, n, to, world, &request);
    if (form == 10) MPI_Ibcast(in, n, to, root, world, &request);
    wait_on(request);
  };
  return {"movement " + std::to_string(form) + " of " + std::to_string(n) + (derived ? ", derived" : ""),
          make};
}

RandomCalls::Call RandomCalls::reduction() {
  struct How {
    MPI_Datatype type;
    MPI_Op op;
    std::size_t bytes;
  };
  const int form = below(8);
  const int root = below(ranks);
  const int which = below(4);
  const How how = std::array<How, 4>{
      {{MPI_UNSIGNED, MPI_SUM, 4},
       {MPI_UINT8_T, MPI_BXOR, 1},
       {MPI_INT64_T, MPI_MAX, 8},
       {MPI_2INT, MPI_MINLOC,
        8}}}.at(as_size(which));
  const int n = any_count(how.bytes);
  const int offset = 8 * below(2);
  const auto make = [=](Byte* out, Byte* in) {
    in += offset;
    MPI_Request request = MPI_REQUEST_NULL;
    if (form == 0) MPI_Allreduce(out, in, n, how.type, how.op, world);
    if (form == 1) MPI_Allreduce(MPI_IN_PLACE, in, n, how.type, how.op, world);
    if (form == 2) MPI_Reduce(out, in, n, how.type, how.op, root, world);
    if (form == 3) MPI_Reduce_scatter(out, in, uneven_counts(n).data(), how.type, how.op, world);
    if (form == 4) MPI_Scan(MPI_IN_PLACE, in, n, how.type, how.op, world);
    if (form == 5) MPI_Exscan(out, in, n, how.type, how.op, world);
    if (form == 6) MPI_Iallreduce(out, in, n, how.type, how.op, world, &request);
    if (form == 7) FERRY_PERSISTENT(Allreduce)(out, in, n, how.type, how.op, world, MPI_INFO_NULL, &request);
    form == 7 ? start_twice(request) : static_cast<void>(wait_on(request));
  };
  return {
      "reduction " + std::to_string(form) + " of " + std::to_string(n) + ", type " + std::to_string(which),
      make};
}

}  // namespace test
