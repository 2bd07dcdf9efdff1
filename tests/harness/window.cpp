#include "harness/window.hpp"

namespace test {
namespace {

MPI_Group group_of(int member) {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group one = MPI_GROUP_NULL;
  MPI_Comm_group(world, &all);
  MPI_Group_incl(all, 1, &member, &one);
  MPI_Group_free(&all);
  return one;
}

}  // namespace

Window::Window(Memory memory, const Bytes& contents, Flavor flavor)
    : array_(memory, contents), flavor_(flavor) {
  open();
}

Window::Window(Memory memory, const Bytes& contents, AtEnd)
    : array_(memory, contents, at_end), flavor_(Flavor::created) {
  open();
}

void Window::open() {
  bases_.resize(as_size(ranks));
  if (flavor_ == Flavor::created) {
    MPI_Win_create(array_.data(), array_.size(), 1, MPI_INFO_NULL, world, &handle_);
  } else {
    MPI_Aint base = 0;
    MPI_Win_create_dynamic(MPI_INFO_NULL, world, &handle_);
    MPI_Win_attach(handle_, array_.data(), array_.size());
    MPI_Get_address(array_.data(), &base);
    MPI_Allgather(&base, 1, MPI_AINT, bases_.data(), 1, MPI_AINT, world);
  }
  MPI_Win_set_errhandler(handle_, MPI_ERRORS_RETURN);
}

Window::~Window() {
  MPI_Barrier(world);
  if (flavor_ == Flavor::dynamic) {
    EXPECT_EQ(MPI_Win_detach(handle_, array_.data()), MPI_SUCCESS);
  }
  EXPECT_EQ(MPI_Win_free(&handle_), MPI_SUCCESS);
}

MPI_Aint Window::at(int target, std::size_t byte) const {
  return bases_[static_cast<std::size_t>(target)] + static_cast<MPI_Aint>(byte);
}

void Window::during(Epoch epoch, const std::function<void()>& calls) const {
  MPI_Group origins = group_of(previous);
  MPI_Group targets = group_of(next);
  int codes = MPI_SUCCESS;
  if (epoch == Epoch::fence) codes |= MPI_Win_fence(MPI_MODE_NOPRECEDE, handle_);
  if (epoch == Epoch::post_start) codes |= MPI_Win_post(origins, 0, handle_);
  if (epoch == Epoch::post_start) codes |= MPI_Win_start(targets, 0, handle_);
  if (epoch == Epoch::lock) codes |= MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, handle_);
  if (epoch == Epoch::lock_all) codes |= MPI_Win_lock_all(0, handle_);
  calls();
  if (epoch == Epoch::fence) codes |= MPI_Win_fence(MPI_MODE_NOSUCCEED, handle_);
  if (epoch == Epoch::post_start) codes |= MPI_Win_complete(handle_);
  if (epoch == Epoch::post_start) codes |= MPI_Win_wait(handle_);
  if (epoch == Epoch::lock) codes |= MPI_Win_unlock(next, handle_);
  if (epoch == Epoch::lock_all) codes |= MPI_Win_unlock_all(handle_);
  EXPECT_EQ(codes, MPI_SUCCESS);
  MPI_Group_free(&origins);
  MPI_Group_free(&targets);
  MPI_Barrier(world);
}

Bytes Window::read() const {
  MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, handle_);
  Bytes contents = array_.read();
  MPI_Win_unlock(rank, handle_);
  MPI_Barrier(world);
  return contents;
}

void WindowTest::SetUp() {
  const Lenient lenient;
  std::uint64_t word = 0;
  MPI_Win window = MPI_WIN_NULL;
  const int code = MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, lenient.comm, &window);
  if (code != MPI_SUCCESS && !ferry::settings().helper_thread)
    GTEST_SKIP() << "the host MPI creates no windows";
  MPI_Win_free(&window);
}

}  // namespace test
