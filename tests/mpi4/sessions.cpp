#include "traffic.hpp"

namespace scenario {
namespace {

void finalize_with_a_freed_send(Session& session) {
  const GpuInts values(counting(many, rank_in(session.comm)));
  if (rank_in(session.comm) == 0) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(values.data(), many, MPI_INT, 1, 0, session.comm, &request);
    MPI_Request_free(&request);
  } else {
    MPI_Recv(values.data(), many, MPI_INT, 0, 0, session.comm, MPI_STATUS_IGNORE);
  }
  session.finalize();
  EXPECT(values.read() == counting(many, 0));
}

const Scenario alone("sessions-alone", [] {
  Session first("first");
  check_message(first.comm, Way::staged);
  check_sum(first.comm, Way::staged);
  check_all_calls(first.comm);
  Session second("second");
  Crossing crossing(second.comm);
  crossing.receive();
  first.finalize();
  crossing.send();
  crossing.finish();
  check_all_calls(second.comm);
  finalize_with_a_freed_send(second);
});

int class_of(int code) {
  MPI_Error_class(code, &code);
  return code;
}

// Rank 0's buffer runs past its allocation.
const Scenario failing("sessions-failing", [] {
  Session session("failing");
  const int rank = rank_in(session.comm);
  const int expected = rank == 0 ? MPI_ERR_BUFFER : MPI_ERR_OTHER;
  for (const int count : {few, many}) {
    const GpuInts on_gpu(counting(count, 0));
    auto on_host = counting(count, 0);
    int* const good = rank == 0 ? static_cast<int*>(on_gpu.data()) : on_host.data();
    int* const bad = rank == 0 ? good + 1 : good;
    EXPECT(class_of(rank == 0
                        ? MPI_Send(bad, count, MPI_INT, 1, 0, session.comm)
                        : MPI_Recv(bad, count, MPI_INT, 0, 0, session.comm, MPI_STATUS_IGNORE)) == expected);
    EXPECT(class_of(MPI_Allreduce(MPI_IN_PLACE, bad, count, MPI_INT, MPI_SUM, session.comm)) == expected);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibcast(bad, count, MPI_INT, 0, session.comm, &request);
    EXPECT(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == expected);
    EXPECT(MPI_Bcast(good, count, MPI_INT, 0, session.comm) == MPI_SUCCESS);
    EXPECT(rank == 0 || on_host == counting(count, 0));
  }
  session.finalize();
});

// MPICH 4.0 cannot be polled in these two, since they make no communicator of all processes.
const Scenario unused("sessions-unused", [] {
  MPI_Session session = MPI_SESSION_NULL;
  EXPECT(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session) == MPI_SUCCESS);
  EXPECT(MPI_Session_finalize(&session) == MPI_SUCCESS);
});

void send_to_self(MPI_Comm self, const void* out, void* in, bool receives_first) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (receives_first) {
    MPI_Irecv(in, many, MPI_INT, 0, 0, self, &request);
    MPI_Send(out, many, MPI_INT, 0, 0, self);
  } else {
    MPI_Isend(out, many, MPI_INT, 0, 0, self, &request);
    MPI_Recv(in, many, MPI_INT, 0, 0, self, MPI_STATUS_IGNORE);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

const Scenario self_only("sessions-self", [] {
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm self = MPI_COMM_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://SELF", &group);
  MPI_Comm_create_from_group(group, "self", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &self);
  const auto sent = counting(many, 1);
  for (const bool receives_first : {true, false}) {
    auto on_host = counting(many, 2);
    send_to_self(self, sent.data(), on_host.data(), receives_first);
    EXPECT(on_host == sent);
    const GpuInts out(sent);
    const GpuInts in(counting(many, 2));
    send_to_self(self, out.data(), in.data(), receives_first);
    EXPECT(in.read() == sent);
  }
  MPI_Comm_free(&self);
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
});

const Scenario again("sessions-again", [] {
  for (const char* tag : {"first", "second"}) {
    Session session(tag);
    check_all_calls(session.comm);
    session.finalize();
  }
  MPI_Init(nullptr, nullptr);
  check_message(MPI_COMM_WORLD, Way::fast);
  check_sum(MPI_COMM_WORLD, Way::fast);
  MPI_Finalize();
});

const Scenario before_init("sessions-before-init", [] {
  Session session("early");
  MPI_Comm other = session.new_comm("other");
  Crossing sent_early(session.comm);
  Crossing awaited_early(other);
  sent_early.send();
  awaited_early.receive();
  MPI_Init(nullptr, nullptr);
  sent_early.receive();
  awaited_early.send();
  sent_early.finish();
  awaited_early.finish();
  check_message(session.comm, Way::fast);
  check_sum(session.comm, Way::fast);
  check_all_calls(session.comm);
  MPI_Comm_free(&other);

  Crossing in_world(MPI_COMM_WORLD);
  in_world.receive();
  session.finalize();
  in_world.send();
  in_world.finish();
  MPI_Finalize();
});

const Scenario beside_init("sessions-beside-init", [] {
  MPI_Init(nullptr, nullptr);
  Session session("beside");
  check_message(session.comm, Way::fast);
  check_sum(session.comm, Way::fast);
  check_all_calls(session.comm);
  session.finalize();
  check_message(MPI_COMM_WORLD, Way::fast);
  MPI_Finalize();
});

// One rank starts a collective before MPI_Finalize and the other after, and tickets wait across it.
const Scenario after_finalize("sessions-after-finalize", [] {
  MPI_Init(nullptr, nullptr);
  Session session("lasting");
  const int rank = rank_in(session.comm);
  const GpuInts values(counting(many, rank));
  MPI_Request sum = MPI_REQUEST_NULL;
  Crossing crossing(session.comm);
  crossing.send();
  if (rank == 0) MPI_Iallreduce(MPI_IN_PLACE, values.data(), many, MPI_INT, MPI_SUM, session.comm, &sum);
  MPI_Finalize();
  if (rank == 1) MPI_Iallreduce(MPI_IN_PLACE, values.data(), many, MPI_INT, MPI_SUM, session.comm, &sum);
  crossing.receive();
  crossing.finish();
  MPI_Wait(&sum, MPI_STATUS_IGNORE);
  EXPECT(values.read() == counting(many, 1, 2));
  check_all_calls(session.comm);
  Session late("late");
  session.finalize();
  check_all_calls(late.comm);
  late.finalize();
});

}  // namespace
}  // namespace scenario
