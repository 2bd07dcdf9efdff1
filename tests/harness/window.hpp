// Windows, and the epochs that tests run in them.
#pragma once
#include <functional>

#include "harness/world.hpp"

namespace test {

enum class Epoch { fence, post_start, lock, lock_all };
inline constexpr std::array all_epochs{Epoch::fence, Epoch::post_start, Epoch::lock, Epoch::lock_all};

// An array that the other ranks can reach, by the byte. It returns its errors.
class Window {
 public:
  enum class Flavor { created, dynamic };
  Window(Memory memory, const Bytes& contents, Flavor flavor = Flavor::created);
  Window(Memory memory, const Bytes& contents, AtEnd);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window();

  operator MPI_Win() const { return handle_; }  // NOLINT(google-explicit-constructor)
  const Array& array() const { return array_; }
  // The displacement of a byte of a rank's array.
  MPI_Aint at(int target, std::size_t byte = 0) const;

  // Collective. `calls` may reach the next rank. Once it returns, all ranks' calls are complete.
  void during(Epoch epoch, const std::function<void()>& calls) const;
  // This rank's array, as MPI lets it be read.
  Bytes read() const;

 private:
  void open();

  Array array_;
  Flavor flavor_;
  std::vector<MPI_Aint> bases_;
  MPI_Win handle_ = MPI_WIN_NULL;
};

// Skips a suite if no window can be created: Open MPI 4 may lack that, and Ferry needs its helper to step in.
class WindowTest : public testing::Test {
 protected:
  void SetUp() override;
};

}  // namespace test
