// Each call is made on the bare MPI with host buffers, and then under Ferry on host and GPU memory. A rank
// whose call is refused makes it again with the right arguments, so the others need not have been wrong too.
// TEST_SEED and TEST_STEPS choose the calls.
#include <random>

#include "harness/window.hpp"
#include "mpi/argument_faults.hpp"
#include "mpi/common.hpp"

namespace test {
namespace {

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

std::ostream& operator<<(std::ostream& text, const Draw& draw) {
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
Bytes finite_pattern(std::size_t bytes, int round) {
  Bytes all = pattern(bytes, seed_of(rank, round));
  for (std::uint8_t& byte : all) byte &= 0x3FU;
  return all;
}

void list_blocks(CallSide& side, MPI_Aint extent) {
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

unsigned number_from_environment(const char* name, unsigned otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? static_cast<unsigned>(std::stoul(value)) : otherwise;
}

class Differential : public testing::Test {
 protected:
  void SetUp() override {
    const char* const table = std::getenv("TEST_CALL_TABLE");
    if (table == nullptr) GTEST_SKIP() << "TEST_CALL_TABLE must name calls.txt";
    calls_ = read_table_calls(table);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Buffer_attach(attached_.data(), static_cast<int>(attached_.size()));
    make_types();
    bare_.open(true);
    ferry_.open(false);
    if (PMPI_Win_create(bare_exposed_.data(), region_bytes, 1, MPI_INFO_NULL, world, &bare_window_) !=
        MPI_SUCCESS) {
      std::cerr << "The bare MPI creates no window, so one-sided calls are skipped.\n";
      std::erase_if(calls_, [](const TableCall& call) { return call.family == CallFamily::one_sided; });
      bare_window_ = MPI_WIN_NULL;
      return;
    }
    PMPI_Win_set_errhandler(bare_window_, MPI_ERRORS_RETURN);
    for (const Memory memory : {Memory::host, Memory::device}) windows_.try_emplace(memory, memory, exposed_);
  }

  void TearDown() override {
    if (IsSkipped()) return;
    windows_.clear();
    if (bare_window_ != MPI_WIN_NULL) PMPI_Win_free(&bare_window_);
    ferry_.close(false);
    bare_.close(true);
    for (MPI_Datatype& type : made_) MPI_Type_free(&type);
    MPI_Op_free(&keep_right_);
    void* address = nullptr;
    int size = 0;
    MPI_Buffer_detach(&address, &size);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
  }

  static bool takes(const TableCall& call, const DrawnType& type) {
    // MPICH 4.0's own calls that send a packed copy lose the end of padded types.
    if (call.name.starts_with("Bsend") || call.name == "Ibsend" || call.name == "Sendrecv_replace")
      return !type.is_padded();
    // Open MPI 4.1 misplaces the result of a derived type.
    if (is_open_mpi && call.name == "Get_accumulate") return type.op == type.window_op;
    if (call.family == CallFamily::file) return type.op != MPI_MAXLOC;  // ROMIO aborts on a pair
    if (call.family != CallFamily::one_sided || call.name == "Put" || call.name == "Get") return true;
    return call.has("type") ? type.type == MPI_INT : type.window_op != MPI_OP_NULL;
  }

  void compare(const Draw& draw) {
    const Deadline deadline(std::chrono::seconds(60), [&] {
      std::cerr << "It hangs: " << draw << '\n';
      std::_Exit(1);
    });
    if (has_flag("--show-draws") && rank == 0) std::cerr << draw << '\n';
    const CallOutcome expected = outcome_of(draw, true);
    const CallOutcome actual = outcome_of(draw, false);
    EXPECT_EQ(actual.classes, expected.classes) << draw;
    refusals_ += expected.classes.front() != MPI_SUCCESS ? 1 : 0;
    const bool spoiled =
        on_any_rank(draw.fault && draw.fault->spoils_data && expected.classes.front() == MPI_SUCCESS);
    if (spoiled || (draw.mismatch != Mismatch::none && expected.classes.front() != MPI_SUCCESS)) return;
    EXPECT_EQ(actual.status, expected.status) << draw;
    if (draw.mismatch != Mismatch::none || (draw.call->name == "Exscan" && rank == 0)) return;
    EXPECT_TRUE(same(actual.received, expected.received)) << draw;
    EXPECT_TRUE(same(actual.exposed, expected.exposed)) << draw;
  }

  std::vector<TableCall> calls_;
  std::vector<DrawnType> types_;
  int refusals_ = 0;

 private:
  CallOutcome outcome_of(const Draw& draw, bool bare) {
    const CallObjects& objects = bare ? bare_ : ferry_;
    if (draw.call->family != CallFamily::one_sided) return CallRun(draw, bare, objects, MPI_WIN_NULL).run();
    const Window& window = windows_.at(draw.window);
    CallRun run(draw, bare, objects, bare ? bare_window_ : window);
    if (bare) std::ranges::copy(exposed_, bare_exposed_.begin());
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    window.array().write(exposed_);
    MPI_Win_unlock(rank, window);
    MPI_Barrier(world);
    CallOutcome outcome = run.run();
    outcome.exposed = bare ? bare_exposed_ : window.read();
    if (draw.call->has("op")) outcome.exposed = run.without_padding(outcome.exposed);
    return outcome;
  }

  void make_types() {
    MPI_Op_create([](void*, void*, int*, MPI_Datatype*) {}, 0, &keep_right_);
    const auto add = [&](const char* name, MPI_Datatype type, MPI_Op op, MPI_Op window_op) {
      MPI_Type_contiguous(1, type, &made_.emplace_back());
      types_.push_back({name, type, made_.back(), op, window_op});
    };
    const auto add_last = [&](const char* name, MPI_Op window_op) {
      MPI_Type_commit(&made_.back());
      add(name, made_.back(), keep_right_, window_op);
    };
    add("int", MPI_INT, MPI_SUM, MPI_SUM);
    add("double", MPI_DOUBLE, MPI_MAX, MPI_MAX);
    MPI_Type_contiguous(3, MPI_INT, &made_.emplace_back());
    add_last("contiguous", MPI_SUM);
    MPI_Type_vector(2, 1, 2, MPI_INT, &made_.emplace_back());
    add_last("vector", MPI_SUM);
    add("padded double_int", MPI_DOUBLE_INT, MPI_MAXLOC, MPI_OP_NULL);
    add("padded short_int", MPI_SHORT_INT, MPI_MAXLOC, MPI_OP_NULL);
    const std::array lengths{1, 1};
    const std::array<MPI_Aint, 2> offsets{0, 8};
    const std::array<MPI_Datatype, 2> fields{MPI_CHAR, MPI_DOUBLE};
    MPI_Type_create_struct(2, lengths.data(), offsets.data(), fields.data(), &made_.emplace_back());
    add_last("padded struct", MPI_OP_NULL);
  }

  std::vector<MPI_Datatype> made_;
  MPI_Op keep_right_ = MPI_OP_NULL;
  Bytes attached_ = Bytes(8 * region_bytes);
  const Bytes exposed_ = finite_pattern(region_bytes, 2);
  Bytes bare_exposed_ = exposed_;
  CallObjects bare_, ferry_;
  MPI_Win bare_window_ = MPI_WIN_NULL;
  std::map<Memory, Window> windows_;
};

TEST_F(Differential, DrawnCallsEndAsOnTheBareMpi) {
  const unsigned seed = number_from_environment("TEST_SEED", 1);
  std::mt19937 shared(seed);
  std::mt19937 own(seed + 1 + seed_of(rank));
  const auto one_of = [&](const auto& all) -> const auto& { return all[shared() % all.size()]; };
  const auto any_memory = [](std::mt19937& random) {
    return random() % 3 == 0 ? Memory::host : Memory::device;
  };
  for (unsigned left = number_from_environment("TEST_STEPS", 1000); left > 0; --left) {
    Draw draw{&one_of(calls_), &one_of(types_), one_of(std::array{0, 1, 3, 100, 1018, most_elements})};
    if (!takes(*draw.call, *draw.type)) draw.type = &types_.front();
    draw.form = static_cast<CallForm>(shared() % 3);
    if (shared() % 3 != 0) {
      draw.fault = one_of(faults_of(*draw.call, draw.type->uncommitted));
      draw.only_rank_0_errs = shared() % 2 == 0;
    } else if (draw.call->family == CallFamily::receive && draw.count > 0) {
      draw.mismatch = static_cast<Mismatch>(shared() % 3);
    }
    // Intel MPI crashes in the wait for one with a request, if a persistent collective came earlier.
    if (is_intel_mpi && draw.call->family == CallFamily::one_sided) draw.form = CallForm::blocking;
    // What it says of such a message depends on the call and the size.
    if (is_intel_mpi && draw.mismatch == Mismatch::ends_inside_element) draw.mismatch = Mismatch::none;
    draw.writes_file = shared() % 2 == 0;
    draw.root = static_cast<int>(shared() % as_size(ranks));
    if (draw.call->name == "Scatter" && draw.type->is_padded())
      draw.root = 0;  // or MPICH sends a packed copy
    draw.window = any_memory(shared);
    draw.out = any_memory(own);
    draw.in = any_memory(own);
    compare(draw);
  }
  EXPECT_GT(refusals_, 0);
}

TEST_F(Differential, CollectiveFileAccessesMayOverlap) {
  constexpr int accesses = 4, bytes = 1000;
  const Bytes written = pattern(std::size_t{accesses} * bytes, seed_of(rank));
  MPI_Datatype spread = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(vector_type(10, 10, 10 * ranks, MPI_BYTE), 0, MPI_Aint{100} * ranks, &spread);
  const Type filetype(spread);
  for (const Memory memory : {Memory::host, Memory::device}) {
    const Deadline deadline = watchdog();
    const Array out(memory, written);
    MPI_File file = open_scratch(world, scratch_path(world) + "-interleaved");
    MPI_File_set_view(file, MPI_Offset{10} * rank, MPI_BYTE, filetype, "native", MPI_INFO_NULL);
    std::array<MPI_Request, accesses> requests{};
    for (std::size_t i = 0; i < requests.size(); ++i)
      MPI_File_iwrite_all(file, out.data() + i * bytes, bytes, MPI_BYTE, &requests.at(i));
    EXPECT_EQ(MPI_Waitall(accesses, requests.data(), MPI_STATUSES_IGNORE), MPI_SUCCESS);
    MPI_File_sync(file);
    Bytes read(written.size());
    MPI_File_read_at_all(file, 0, read.data(), accesses * bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(read, written)) << memory;
    MPI_File_close(&file);
  }
}

// So many elements take several of the host MPI's fragments.
TEST_F(Differential, PaddedTypesFromAGpuArriveWholeInHostMemory) {
  for (const TableCall& call : calls_) {
    for (const DrawnType& type : types_) {
      if (!type.is_padded() || !takes(call, type)) continue;
      Draw draw{&call, &type, 1400};
      draw.root = call.name.starts_with("Gather") || call.name == "Reduce" ? ranks - 1 : 0;
      draw.out = draw.in = rank == 0 ? Memory::device : Memory::host;
      compare(draw);
    }
  }
  EXPECT_EQ(refusals_, 0);
}

#if MPI_VERSION >= 4
TEST_F(Differential, PaddedPartitionsFromAGpuArriveWhole) {
  constexpr int partitions = 2, count = 700;
  const Bytes sent = pattern(std::size_t{partitions} * count * largest_extent, 0);
  const Array array(rank == 0 ? Memory::device : Memory::host, rank == 0 ? sent : Bytes(sent.size()));
  if (ranks == 1 || rank > 1) return;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0)
    MPI_Psend_init(array.data(), partitions, count, MPI_DOUBLE_INT, 1, 0, world, MPI_INFO_NULL, &request);
  if (rank == 1)
    MPI_Precv_init(array.data(), partitions, count, MPI_DOUBLE_INT, 0, 0, world, MPI_INFO_NULL, &request);
  MPI_Start(&request);
  if (rank == 0) MPI_Pready_range(0, partitions - 1, request);
  EXPECT_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
  MPI_Request_free(&request);
  Bytes expected = sent;
  for (std::size_t i = 0; rank == 1 && i < expected.size(); ++i) {
    if (i % largest_extent >= sizeof(double) + sizeof(int)) expected[i] = 0;
  }
  EXPECT_TRUE(same(array.read(), expected));
}
#endif

}  // namespace
}  // namespace test
