// Each call is made on the bare MPI with host buffers, and then under Ferry on host and GPU memory. A rank
// whose call is refused makes it again with the right arguments, so the others need not have been wrong too.
// TEST_SEED and TEST_STEPS choose the calls.
#include <random>

#include "harness/window.hpp"
#include "mpi/drawn_call.hpp"

namespace test {
namespace {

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
