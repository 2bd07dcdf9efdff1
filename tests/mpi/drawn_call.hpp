// One call with its arguments and faults, made on the bare MPI or under Ferry.
#pragma once
#include "mpi/argument_faults.hpp"
#include "mpi/common.hpp"

namespace test {

constexpr int most_elements = 3000, largest_extent = 16;
constexpr std::size_t region_bytes = std::size_t{most_elements + 1} * largest_extent;

struct DrawnType {
  const char* name;
  MPI_Datatype type, uncommitted;
  MPI_Op op, window_op;  // the latter is null if no atomic call takes the type

  bool is_padded() const { return std::string_view(name).starts_with("padded"); }
};

// How a receive's message differs from it.
enum class Mismatch { none, longer, ends_inside_element };

struct Draw {
  const TableCall* call;
  const DrawnType* type;
  int count;
  CallForm form = CallForm::blocking;
  std::optional<ArgumentFault> fault{};
  bool only_rank_0_errs = false, writes_file = false;
  Mismatch mismatch = Mismatch::none;
  int root = 0;
  Memory out = Memory::host, in = Memory::host, window = Memory::host;
};

inline std::ostream& operator<<(std::ostream& text, const Draw& draw) {
  return text << draw.call->name << " in form " << static_cast<int>(draw.form) << " of " << draw.count << ' '
              << draw.type->name << ", " << (draw.fault ? draw.fault->name : "no fault")
              << (draw.only_rank_0_errs ? " on rank 0" : "") << ", mismatch "
              << static_cast<int>(draw.mismatch) << ", root " << draw.root << ", from " << draw.out << " to "
              << draw.in << ", window " << draw.window << ", on rank " << rank;
}

struct CallOutcome {
  std::vector<int> classes;  // of each try
  std::array<int, 3> status{};
  Bytes received, exposed;
};

// As floating-point numbers they are finite.
inline Bytes finite_pattern(std::size_t bytes, int round) {
  Bytes all = pattern(bytes, seed_of(rank, round));
  for (std::uint8_t& byte : all) byte &= 0x3FU;
  return all;
}

inline void list_blocks(CallSide& side, MPI_Aint extent) {
  side.counts.assign(as_size(ranks), side.count);
  side.types.assign(as_size(ranks), side.type);
  for (int block = 0; block < ranks; ++block) {
    side.displacements.push_back(block * std::max(side.count, 0));
    side.addresses.push_back(side.displacements.back() * extent);
    side.byte_displacements.push_back(static_cast<int>(side.addresses.back()));
  }
}

// The objects of one side of the comparison. All return their errors.
struct CallObjects {
  MPI_Comm ring = MPI_COMM_NULL;
  MPI_File file = MPI_FILE_NULL;

  void open(bool bare) {
    FERRY_EITHER(bare, Dist_graph_create_adjacent, world, 1, &previous, &weight, 1, &next, &weight,
                 MPI_INFO_NULL, 0, &ring);
    MPI_Comm_set_errhandler(ring, MPI_ERRORS_RETURN);
    const std::string path = scratch_path(world) + (bare ? "-bare" : "");
    FERRY_EITHER(bare, File_open, world, path.c_str(),
                 MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    FERRY_EITHER(bare, File_set_view, file, rank * static_cast<MPI_Offset>(region_bytes), MPI_BYTE, MPI_BYTE,
                 "native", MPI_INFO_NULL);
  }
  void close(bool bare) {
    FERRY_EITHER(bare, File_close, &file);
    FERRY_EITHER(bare, Comm_free, &ring);
  }

  static constexpr int weight = 1;
};

// One draw, on one side.
class CallRun {
 public:
  CallRun(const Draw& draw, bool bare, const CallObjects& objects, MPI_Win window)
      : draw_(draw),
        bare_(bare),
        out_(bare ? Memory::host : draw.out, finite_pattern(bytes(), 0)),
        in_(bare ? Memory::host : draw.in, finite_pattern(bytes(), 1)),
        right_{.bare = bare,
               .form = draw.form,
               .out = {out_.data(), draw.count, draw.type->type},
               .in = {in_.data(), draw.count, draw.type->type},
               .target = {out_.data() + largest_extent, draw.count, draw.type->type},
               .op = draw.call->family == CallFamily::one_sided ? draw.type->window_op : draw.type->op,
               .root = draw.root,
               .packed_size = draw.count * type_bytes(),
               .writes_file = draw.writes_file,
               .comm = objects.ring,
               .window = window,
               .file = objects.file,
               .status = &status_,
               .request = &request_} {}

  CallOutcome run() {
    switch (draw_.call->family) {
      case CallFamily::send: send(); break;
      case CallFamily::receive: receive(); break;
      case CallFamily::one_sided: access_window(); break;
      case CallFamily::file: access_file(); break;
      default: try_until_accepted();
    }
    const CallFamily family = draw_.call->family;
    if (family <= CallFamily::exchange)
      outcome_.status = {status_.MPI_SOURCE, status_.MPI_TAG, count_of(status_)};
    if (family == CallFamily::file) outcome_.status = {count_of(status_)};
    outcome_.received = draw_.call->has("op") ? without_padding(in_.read()) : in_.read();
    return outcome_;
  }

  // A reduction may write the padding of its elements.
  Bytes without_padding(const Bytes& all) const {
    const int count = std::max(draw_.count, 1);
    Bytes packed(as_size(count * type_bytes()));
    int position = 0;
    PMPI_Pack(all.data(), count, draw_.type->type, packed.data(), count * type_bytes(), &position, world);
    return packed;
  }

 private:
  std::size_t bytes() const { return as_size(ranks * (draw_.count + 2) * largest_extent); }
  int type_bytes() const {
    int size = 0;
    MPI_Type_size(draw_.type->type, &size);
    return size;
  }

  // Returns whether it was accepted.
  bool try_call(bool faulty) {
    CallArguments a = right_;
    if (faulty) draw_.fault->apply(a);
    MPI_Aint low = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(draw_.type->type, &low, &extent);
    for (CallSide* side : {&a.out, &a.in}) list_blocks(*side, extent);
    int code = draw_.call->start(a);
    const bool started = code == MPI_SUCCESS && a.form != CallForm::blocking;
    if (started && a.form == CallForm::persistent) code = FERRY_EITHER(bare_, Start, &request_);
    if (started && code == MPI_SUCCESS) code = FERRY_EITHER(bare_, Wait, &request_, &status_);
    if (started && request_ != MPI_REQUEST_NULL) FERRY_EITHER(bare_, Request_free, &request_);
    outcome_.classes.push_back(class_of(code));
    return code == MPI_SUCCESS || started;
  }
  bool errs() const { return draw_.fault && (rank == 0 || !draw_.only_rank_0_errs); }
  void try_until_accepted() {
    if (!errs() || !try_call(true)) try_call(false);
  }

  void send() {
    MPI_Request receive = MPI_REQUEST_NULL;
    FERRY_EITHER(bare_, Irecv, in_.data(), draw_.count, draw_.type->type, previous, 0, right_.comm, &receive);
    FERRY_EITHER(bare_, Barrier, right_.comm);
    try_until_accepted();
    outcome_.classes.push_back(class_of(FERRY_EITHER(bare_, Wait, &receive, &status_)));
  }

  void receive() {
    CallSide sent = right_.out;
    if (draw_.mismatch == Mismatch::longer) ++sent.count;
    if (draw_.mismatch == Mismatch::ends_inside_element)
      sent = {sent.buffer, right_.packed_size - 1, MPI_BYTE};
    MPI_Request send = MPI_REQUEST_NULL;
    FERRY_EITHER(bare_, Isend, sent.buffer, sent.count, sent.type, next, 0, right_.comm, &send);
    try_until_accepted();
    FERRY_EITHER(bare_, Wait, &send, MPI_STATUS_IGNORE);
  }

  // Only a lock allows a request.
  void access_window() {
    MPI_Win window = right_.window;
    const bool locks = draw_.form != CallForm::blocking;
    const bool is_outside = errs() && draw_.fault->name == outside_epoch;
    if (draw_.fault && draw_.fault->name == outside_epoch) {
      FERRY_EITHER(bare_, Win_fence, 0, window);
      FERRY_EITHER(bare_, Win_lock, MPI_LOCK_SHARED, next, 0, window);
      FERRY_EITHER(bare_, Win_unlock, next, window);
      if (is_outside) try_call(true);
    }
    locks ? FERRY_EITHER(bare_, Win_lock, MPI_LOCK_SHARED, next, 0, window)
          : FERRY_EITHER(bare_, Win_fence, 0, window);
    is_outside ? static_cast<void>(try_call(false)) : try_until_accepted();
    outcome_.classes.push_back(class_of(locks ? FERRY_EITHER(bare_, Win_unlock, next, window)
                                              : FERRY_EITHER(bare_, Win_fence, MPI_MODE_NOSUCCEED, window)));
    FERRY_EITHER(bare_, Barrier, right_.comm);
  }

  // The file is written and read back. One of the two is the drawn call.
  void access_file() {
    MPI_File file = right_.file;
    FERRY_EITHER(bare_, File_seek, file, 0, MPI_SEEK_SET);
    if (!draw_.writes_file)
      FERRY_EITHER(bare_, File_write_at, file, 0, out_.data(), draw_.count, draw_.type->type,
                   MPI_STATUS_IGNORE);
    FERRY_EITHER(bare_, Barrier, right_.comm);
    try_until_accepted();
    FERRY_EITHER(bare_, Barrier, right_.comm);
    if (draw_.writes_file)
      FERRY_EITHER(bare_, File_read_at, file, 0, in_.data(), draw_.count, draw_.type->type,
                   MPI_STATUS_IGNORE);
  }

  const Draw& draw_;
  bool bare_;
  Array out_, in_;
  MPI_Status status_{};
  MPI_Request request_ = MPI_REQUEST_NULL;
  CallArguments right_;
  CallOutcome outcome_;
};

}  // namespace test
