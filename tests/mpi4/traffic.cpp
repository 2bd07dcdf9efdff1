#include "traffic.hpp"

namespace scenario {
namespace {

bool initialized() {
  int flag = 0;
  MPI_Initialized(&flag);
  return flag != 0;
}

void check_probes(MPI_Comm comm, int count) {
  const int peer = 1 - rank_in(comm);
  const GpuInts out(counting(count, 1 - peer));
  const GpuInts in(count);
  MPI_Request send = MPI_REQUEST_NULL;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status;
  int found = 0;
  constexpr int large_tag = 100'000;
  EXPECT(MPI_Issend(out.data(), count, MPI_INT, peer, large_tag, comm, &send) == MPI_SUCCESS);
  MPI_Mprobe(MPI_ANY_SOURCE, large_tag, comm, &message, &status);
  MPI_Get_count(&status, MPI_INT, &found);
  MPI_Mrecv(in.data(), count, MPI_INT, &message, MPI_STATUS_IGNORE);
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  EXPECT(found == count && in.read() == counting(count, peer));
  message = MPI_MESSAGE_NO_PROC;
  EXPECT(MPI_Mrecv(in.data(), count, MPI_INT, &message, &status) == MPI_SUCCESS);
  EXPECT(status.MPI_SOURCE == MPI_PROC_NULL);
}

void check_collectives(MPI_Comm comm, int count) {
  const int rank = rank_in(comm);
  const GpuInts mine(counting(count, rank * count));
  const GpuInts all(2 * count);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallgather(mine.data(), count, MPI_INT, all.data(), count, MPI_INT, comm, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT(all.read() == counting(2 * count, 0));
  MPI_Bcast(mine.data(), count, MPI_INT, 1, comm);
  EXPECT(mine.read() == counting(count, count));
  MPI_Reduce_local(all.data(), mine.data(), count, MPI_INT, MPI_SUM);
  EXPECT(mine.read() == counting(count, count, 2));
#ifdef OPEN_MPI  // its own MPI_Reduce_local crashes before MPI_Init
  if (!initialized()) return;
#endif
  std::vector<int> on_host = counting(count, 0);
  MPI_Reduce_local(on_host.data(), mine.data(), count, MPI_INT, MPI_SUM);
  EXPECT(mine.read() == counting(count, count, 3));
}

void check_packing(MPI_Comm comm) {
  MPI_Datatype every_other = MPI_DATATYPE_NULL;
  MPI_Type_vector(few, 1, 2, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  const GpuInts spread(counting(2 * few, 0));
  const GpuInts packed(few);
  int position = 0;
  MPI_Pack(spread.data(), 1, every_other, packed.data(), few * sizeof(int), &position, comm);
  EXPECT(packed.read() == counting(few, 0, 2));
  MPI_Type_free(&every_other);
}

void check_files(MPI_Comm comm) {
#ifndef OPEN_MPI  // MPICH opens no file before MPI_Init
  if (!initialized()) return;
#endif
  MPI_File file = MPI_FILE_NULL;
  constexpr int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
  EXPECT(MPI_File_open(comm, scratch_path(comm).c_str(), mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
  const int rank = rank_in(comm);
  const MPI_Offset offset = MPI_Offset{rank} * few * MPI_Offset{sizeof(int)};
  const GpuInts out(counting(few, rank));
  const GpuInts in(few);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_File_write_at_all(file, offset, out.data(), few, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_iread_at(file, offset, in.data(), few, MPI_INT, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT(in.read() == counting(few, rank));
  MPI_File_close(&file);
}

int errors_handled = 0;
void count_error(MPI_Comm*, int*, ...) { ++errors_handled; }

void check_errors(MPI_Comm comm) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(count_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  const GpuInts out(few);
  int error_class = MPI_SUCCESS;
  errors_handled = 0;
  MPI_Error_class(MPI_Send(out.data(), few, MPI_INT, 2, 0, comm), &error_class);
  EXPECT(error_class == MPI_ERR_RANK && errors_handled == 1);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Errhandler_free(&handler);
}

}  // namespace

void check_all_calls(MPI_Comm comm) {
  check_message(comm, Way::either);
  check_sum(comm, Way::either);
  for (const int count : {few, many}) {
    check_probes(comm, count);
    check_collectives(comm, count);
  }
  check_packing(comm);
  check_files(comm);
  check_errors(comm);
}

void check_message(MPI_Comm comm, Way way) {
  const long long before = counter("sent.staged");
  Crossing crossing(comm);
  crossing.receive();
  crossing.send();
  crossing.finish();
  EXPECT(way == Way::either || (counter("sent.staged") > before) == (way == Way::staged));
}

void check_sum(MPI_Comm comm, Way way) {
  const long long before = counter("collectives.staged");
  const GpuInts values(counting(many, rank_in(comm)));
  EXPECT(MPI_Allreduce(MPI_IN_PLACE, values.data(), many, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
  EXPECT(values.read() == counting(many, 1, 2));
  EXPECT(way == Way::either || (counter("collectives.staged") > before) == (way == Way::staged));
}

Crossing::Crossing(MPI_Comm comm)
    : comm_(comm), peer_(1 - rank_in(comm)), out_(counting(many, 1 - peer_)), in_(many) {}

void Crossing::send() {
  EXPECT(MPI_Isend(out_.data(), many, MPI_INT, peer_, 0, comm_, requests_.data()) == MPI_SUCCESS);
}

void Crossing::receive() {
  EXPECT(MPI_Irecv(in_.data(), many, MPI_INT, peer_, 0, comm_, &requests_[1]) == MPI_SUCCESS);
}

void Crossing::finish() {
  std::array<MPI_Status, 2> statuses{};
  EXPECT(MPI_Waitall(2, requests_.data(), statuses.data()) == MPI_SUCCESS);
  EXPECT(in_.read() == counting(many, peer_));
}

}  // namespace scenario
