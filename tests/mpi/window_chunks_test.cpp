// One-sided calls of several chunks, from GPU buffers to a host window.
#include "harness/window.hpp"
#include "mpi/common.hpp"

namespace test {
namespace {

using WindowChunks = WindowTest;
using Words = std::vector<unsigned>;

// Two chunks and a part of a third, with the smallest pinned pool.
constexpr int window_words = 300'300;

// `window_words` numbers, in blocks with gaps between them.
class Blocks {
 public:
  enum class As { plain, one_element, many_elements };
  explicit Blocks(As as, int length = window_words, int gap = 0)
      : as_(as), length_(length), stride_(length + gap), derived_(make()) {}

  MPI_Datatype type() const { return as_ == As::plain ? MPI_UNSIGNED : static_cast<MPI_Datatype>(derived_); }
  int count() const { return as_ == As::plain ? window_words : as_ == As::one_element ? 1 : blocks(); }
  std::size_t index(int i) const { return as_size(i / length_ * stride_ + i % length_); }
  Words filled(unsigned seed) const {
    return values_of<unsigned>(pattern(4 * as_size(blocks() * stride_), seed));
  }

 private:
  int blocks() const { return window_words / length_; }
  MPI_Datatype make() const {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    if (as_ == As::one_element) {
      MPI_Type_vector(blocks(), length_, stride_, MPI_UNSIGNED, &type);
    } else {
      MPI_Type_create_resized(vector_type(1, length_, length_, MPI_UNSIGNED), 0, 4L * stride_, &type);
    }
    return type;
  }

  As as_;
  int length_, stride_;
  Type derived_;
};

enum class Rma { put, get, accumulate, get_accumulate, fetch };

struct RmaShapes {
  const Blocks &origin, &target, &result;
};

// With a request, the R form.
int start_rma(Rma kind, const RmaShapes& shapes, void* out, void* in, MPI_Win window, MPI_Request* request) {
  const auto& [o, t, r] = shapes;
  const auto either = [&](auto plain, auto requested, auto... arguments) {
    return request == nullptr ? plain(arguments..., window) : requested(arguments..., window, request);
  };
  switch (kind) {
    case Rma::put: return either(MPI_Put, MPI_Rput, out, o.count(), o.type(), next, 0, t.count(), t.type());
    case Rma::get: return either(MPI_Get, MPI_Rget, in, r.count(), r.type(), next, 0, t.count(), t.type());
    case Rma::accumulate:
      return either(MPI_Accumulate, MPI_Raccumulate, out, o.count(), o.type(), next, 0, t.count(), t.type(),
                    MPI_SUM);
    default:
      return either(MPI_Get_accumulate, MPI_Rget_accumulate, out, o.count(), o.type(), in, r.count(),
                    r.type(), next, 0, t.count(), t.type(), kind == Rma::fetch ? MPI_NO_OP : MPI_SUM);
  }
}

Bytes window_after(Rma kind, const RmaShapes& shapes) {
  Words words = shapes.target.filled(seed_of(rank, 1));
  if (kind == Rma::get || kind == Rma::fetch) return bytes_of(words);
  const Words sent = shapes.origin.filled(seed_of(previous));
  for (int i = 0; i < window_words; ++i) {
    unsigned& word = words[shapes.target.index(i)];
    word = (kind == Rma::put ? 0 : word) + sent[shapes.origin.index(i)];
  }
  return bytes_of(words);
}

Bytes result_after(Rma kind, const RmaShapes& shapes) {
  Words words = shapes.result.filled(seed_of(rank, 2));
  if (kind == Rma::put || kind == Rma::accumulate) return bytes_of(words);
  const Words theirs = shapes.target.filled(seed_of(next, 1));
  for (int i = 0; i < window_words; ++i) words[shapes.result.index(i)] = theirs[shapes.target.index(i)];
  return bytes_of(words);
}

void check_rma(Rma kind, const RmaShapes& shapes, Epoch epoch, bool with_request) {
  SCOPED_TRACE(testing::Message() << "call " << int(kind) << ", epoch " << int(epoch) << ", request "
                                  << with_request);
  const Window window(Memory::host, bytes_of(shapes.target.filled(seed_of(rank, 1))));
  const Array out(Memory::device, bytes_of(shapes.origin.filled(seed_of(rank))));
  const Array in(Memory::device, bytes_of(shapes.result.filled(seed_of(rank, 2))));
  const Bytes result = result_after(kind, shapes);
  window.during(epoch, [&] {
    MPI_Request request = MPI_REQUEST_NULL;
    EXPECT_EQ(start_rma(kind, shapes, out.data(), in.data(), window, with_request ? &request : nullptr),
              MPI_SUCCESS);
    if (!with_request) return;
    EXPECT_EQ(wait_on(request), MPI_SUCCESS);
    EXPECT_TRUE(same(in.read(), result));
    out.write(Bytes(as_size(out.size())));
  });
  EXPECT_TRUE(same(in.read(), result));
  EXPECT_TRUE(same(window.read(), window_after(kind, shapes)));
}

void check_every_rma(const RmaShapes& shapes) {
  const Deadline guard = watchdog();
  for (const Rma kind : {Rma::put, Rma::get, Rma::accumulate, Rma::get_accumulate, Rma::fetch}) {
    check_rma(kind, shapes, Epoch::lock, false);
    check_rma(kind, shapes, Epoch::lock_all, true);
    check_rma(kind, shapes, int(kind) % 2 == 0 ? Epoch::fence : Epoch::post_start, false);
  }
}

TEST_F(WindowChunks, ContiguousData) {
  const Blocks plain(Blocks::As::plain);
  check_every_rma({plain, plain, plain});
}

TEST_F(WindowChunks, OneHugeElementOnEachSide) {
  check_every_rma({Blocks(Blocks::As::one_element, 1001, 3), Blocks(Blocks::As::one_element, 2100, 5),
                   Blocks(Blocks::As::one_element, 715, 1)});
}

TEST_F(WindowChunks, ElementsOfDifferentSizesOnEachSide) {
  check_every_rma({Blocks(Blocks::As::many_elements, 3, 1), Blocks(Blocks::As::many_elements, 1001, 7),
                   Blocks(Blocks::As::plain)});
}

TEST_F(WindowChunks, TargetElementsLargerThanAChunk) {
  check_every_rma({Blocks(Blocks::As::plain), Blocks(Blocks::As::many_elements, window_words / 2, 9),
                   Blocks(Blocks::As::many_elements, 77, 2)});
}

TEST_F(WindowChunks, AccumulatesKeepTheirOrder) {
  const Window window(Memory::host, repeated(-1, window_words));
  const Array first(Memory::device, repeated(10, window_words));
  const Array second(Memory::host, repeated(3, window_words));
  const Array fetched(Memory::device, repeated(0, window_words));
  constexpr int n = window_words;
  window.during(Epoch::lock, [&] {
    MPI_Accumulate(first.data(), n, MPI_INT, next, 0, n, MPI_INT, MPI_REPLACE, window);
    MPI_Accumulate(second.data(), n, MPI_INT, next, 0, n, MPI_INT, MPI_REPLACE, window);
    MPI_Get_accumulate(first.data(), n, MPI_INT, fetched.data(), n, MPI_INT, next, 0, n, MPI_INT, MPI_REPLACE,
                       window);
    MPI_Win_flush_local(next, window);
    EXPECT_TRUE(same(fetched.read(), second.read()));
  });
  EXPECT_TRUE(same(window.read(), first.read()));
}

}  // namespace
}  // namespace test
