#include "mpi/table_calls.hpp"

#include <fstream>
#include <iterator>
#include <sstream>

#define FERRY_PASTE(first, second) first##second
#define FERRY_PROFILED(name) FERRY_PASTE(P, name)
#define FERRY_ROW(Name, family, ...) \
  std::pair(#Name, Implementation(CallFamily::family, [](CallArguments& a) { __VA_ARGS__; }))
#define FERRY_IN_FORM(Name, family, only, ...) \
  FERRY_ROW(Name, family, a.form = CallForm::only; return FERRY_EITHER(a.bare, Name, __VA_ARGS__))
#define FERRY_SENDS(Name, Iname)                                                          \
  FERRY_IN_FORM(Name, send, blocking, FERRY_OUT, a.to, a.tag, a.comm),                    \
      FERRY_IN_FORM(Iname, send, nonblocking, FERRY_OUT, a.to, a.tag, a.comm, a.request), \
      FERRY_IN_FORM(Name##_init, send, persistent, FERRY_OUT, a.to, a.tag, a.comm, a.request)
#define FERRY_COLLECTIVE(Name, Iname, ...)                                                                  \
  FERRY_ROW(                                                                                                \
      Name, collective,                                                                                     \
      if (a.form == CallForm::blocking) return FERRY_EITHER(a.bare, Name, __VA_ARGS__, a.comm);             \
      if (a.form == CallForm::nonblocking) return FERRY_EITHER(a.bare, Iname, __VA_ARGS__, a.comm,          \
                                                               a.request);                                  \
      return a.bare ? FERRY_PROFILED(FERRY_PERSISTENT(Name))(__VA_ARGS__, a.comm, MPI_INFO_NULL, a.request) \
                    : FERRY_PERSISTENT(Name)(__VA_ARGS__, a.comm, MPI_INFO_NULL, a.request))
#define FERRY_ONE_SIDED(Name, Rname, ...)                                                                  \
  FERRY_ROW(Name, one_sided,                                                                               \
            if (a.form == CallForm::nonblocking) return FERRY_EITHER(a.bare, Rname, __VA_ARGS__, a.window, \
                                                                     a.request);                           \
            a.form = CallForm::blocking; return FERRY_EITHER(a.bare, Name, __VA_ARGS__, a.window))
#define FERRY_FILE(suffix, ...)                                                                     \
  FERRY_ROW(File_access##suffix, file, a.form = CallForm::blocking;                                 \
            return a.writes_file                                                                    \
                       ? FERRY_EITHER(a.bare, File_write##suffix, __VA_ARGS__, FERRY_OUT, a.status) \
                       : FERRY_EITHER(a.bare, File_read##suffix, __VA_ARGS__, FERRY_IN, a.status))

#define FERRY_OUT a.out.buffer, a.out.count, a.out.type
#define FERRY_IN a.in.buffer, a.in.count, a.in.type
#define FERRY_V(side) a.side.buffer, a.side.counts.data(), a.side.displacements.data(), a.side.type
#define FERRY_W(side, offsets) a.side.buffer, a.side.counts.data(), a.side.offsets.data(), a.side.types.data()
#define FERRY_REDUCED a.out.buffer, FERRY_IN, a.op
#define FERRY_TARGET a.to, a.displacement, a.target.count, a.target.type

namespace test {
namespace {

using Implementation = std::pair<CallFamily, int (*)(CallArguments&)>;
using Implementations = std::map<std::string, Implementation>;

// A refused receive leaves its message matched, so the next try takes that one.
int receive_matched(CallArguments& a) {
  static MPI_Message message = MPI_MESSAGE_NULL;
  if (message == MPI_MESSAGE_NULL)
    FERRY_EITHER(a.bare, Mprobe, a.from, a.tag, a.comm, &message, MPI_STATUS_IGNORE);
  const int code = a.form == CallForm::blocking ? FERRY_EITHER(a.bare, Mrecv, FERRY_IN, &message, a.status)
                                                : FERRY_EITHER(a.bare, Imrecv, FERRY_IN, &message, a.request);
  if (class_of(code) == MPI_ERR_TRUNCATE) message = MPI_MESSAGE_NULL;
  return code;
}

Implementations message_calls() {
  return {
    FERRY_SENDS(Send, Isend), FERRY_SENDS(Ssend, Issend), FERRY_SENDS(Bsend, Ibsend),
        FERRY_SENDS(Rsend, Irsend),
        FERRY_IN_FORM(Recv, receive, blocking, FERRY_IN, a.from, a.tag, a.comm, a.status),
        FERRY_IN_FORM(Irecv, receive, nonblocking, FERRY_IN, a.from, a.tag, a.comm, a.request),
        FERRY_IN_FORM(Recv_init, receive, persistent, FERRY_IN, a.from, a.tag, a.comm, a.request),
        FERRY_ROW(Mrecv, receive, a.form = CallForm::blocking; return receive_matched(a)),
        FERRY_ROW(Imrecv, receive, a.form = CallForm::nonblocking; return receive_matched(a)),
        FERRY_IN_FORM(Sendrecv, exchange, blocking, FERRY_OUT, a.to, a.tag, FERRY_IN, a.from, a.tag, a.comm,
                      a.status),
        FERRY_IN_FORM(Sendrecv_replace, exchange, blocking, FERRY_IN, a.to, a.tag, a.from, a.tag, a.comm,
                      a.status),
        FERRY_ROW(Pack, pack, a.form = CallForm::blocking; int at = 0;
                  return FERRY_EITHER(a.bare, Pack, FERRY_OUT, a.in.buffer, a.packed_size, &at, a.comm)),
        FERRY_ROW(Unpack, unpack, a.form = CallForm::blocking; int at = 0;
                  return FERRY_EITHER(a.bare, Unpack, a.out.buffer, a.packed_size, &at, FERRY_IN, a.comm)),
  };
}

Implementations collective_calls() {
  return {
      FERRY_COLLECTIVE(Bcast, Ibcast, FERRY_IN, a.root),
      FERRY_COLLECTIVE(Gather, Igather, FERRY_OUT, FERRY_IN, a.root),
      FERRY_COLLECTIVE(Gatherv, Igatherv, FERRY_OUT, FERRY_V(in), a.root),
      FERRY_COLLECTIVE(Scatter, Iscatter, FERRY_OUT, FERRY_IN, a.root),
      FERRY_COLLECTIVE(Scatterv, Iscatterv, FERRY_V(out), FERRY_IN, a.root),
      FERRY_COLLECTIVE(Allgather, Iallgather, FERRY_OUT, FERRY_IN),
      FERRY_COLLECTIVE(Allgatherv, Iallgatherv, FERRY_OUT, FERRY_V(in)),
      FERRY_COLLECTIVE(Alltoall, Ialltoall, FERRY_OUT, FERRY_IN),
      FERRY_COLLECTIVE(Alltoallv, Ialltoallv, FERRY_V(out), FERRY_V(in)),
      FERRY_COLLECTIVE(Alltoallw, Ialltoallw, FERRY_W(out, byte_displacements),
                       FERRY_W(in, byte_displacements)),
      FERRY_COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, FERRY_OUT, FERRY_IN),
      FERRY_COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, FERRY_OUT, FERRY_V(in)),
      FERRY_COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, FERRY_OUT, FERRY_IN),
      FERRY_COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, FERRY_V(out), FERRY_V(in)),
      FERRY_COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, FERRY_W(out, addresses),
                       FERRY_W(in, addresses)),
      FERRY_COLLECTIVE(Reduce, Ireduce, FERRY_REDUCED, a.root),
      FERRY_COLLECTIVE(Allreduce, Iallreduce, FERRY_REDUCED),
      FERRY_COLLECTIVE(Reduce_scatter, Ireduce_scatter, a.out.buffer, a.in.buffer, a.in.counts.data(),
                       a.in.type, a.op),
      FERRY_COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, FERRY_REDUCED),
      FERRY_COLLECTIVE(Scan, Iscan, FERRY_REDUCED),
      FERRY_COLLECTIVE(Exscan, Iexscan, FERRY_REDUCED),
      FERRY_IN_FORM(Reduce_local, collective, blocking, FERRY_REDUCED),
  };
}

Implementations window_and_file_calls() {
  return {
      FERRY_ONE_SIDED(Put, Rput, FERRY_OUT, FERRY_TARGET),
      FERRY_ONE_SIDED(Get, Rget, FERRY_IN, FERRY_TARGET),
      FERRY_ONE_SIDED(Accumulate, Raccumulate, FERRY_OUT, FERRY_TARGET, a.op),
      FERRY_ONE_SIDED(Get_accumulate, Rget_accumulate, FERRY_OUT, FERRY_IN, FERRY_TARGET, a.op),
      FERRY_IN_FORM(Fetch_and_op, one_sided, blocking, a.out.buffer, a.in.buffer, a.in.type, a.to,
                    a.displacement, a.op, a.window),
      FERRY_IN_FORM(Compare_and_swap, one_sided, blocking, a.out.buffer, a.target.buffer, a.in.buffer,
                    a.in.type, a.to, a.displacement, a.window),
      FERRY_FILE(, a.file),
      FERRY_FILE(_all, a.file),
      FERRY_FILE(_at, a.file, a.displacement),
      FERRY_FILE(_at_all, a.file, a.displacement),
  };
}

std::vector<std::string> split_words(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

// These take more than one call to move data, share all their code with another, or are not in every MPI.
bool is_excused(const std::string& name) {
  const auto names = split_words(
      "Isendrecv Isendrecv_replace Psend_init Precv_init Pack_external Unpack_external Win_create "
      "File_access_shared File_access_ordered");
  return std::ranges::count(names, name) > 0 || name.ends_with("_end") ||
         name.find("attach") != std::string::npos;
}

}  // namespace

std::vector<TableCall> read_table_calls(const std::string& path) {
  Implementations known = message_calls();
  known.merge(collective_calls());
  known.merge(window_and_file_calls());
  std::vector<TableCall> calls;
  std::ifstream table(path);
  for (std::string row; std::getline(table, row) && row != "[unwrapped]";) {
    const std::size_t open = row.find('(');
    if (row.starts_with('#') || open == std::string::npos) continue;
    const std::string parameters = row.substr(open + 1, row.find(')') - open - 1);
    if (parameters.find("buf") == std::string::npos) continue;
    for (const std::string& name : split_words(row.substr(0, open))) {
      const auto found = known.find(name);
      EXPECT_TRUE(found != known.end() || is_excused(name)) << name << " is in the table, and is not tested";
      if (found != known.end())
        calls.push_back({name, split_words(parameters), found->second.first, found->second.second});
    }
  }
  EXPECT_EQ(calls.size(), known.size()) << path;
  return calls;
}

}  // namespace test
