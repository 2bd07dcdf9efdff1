#pragma once
#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "support/process.hpp"

namespace ferry::doctor {

// A forked process that may crash or hang. It leaves no core file, and does not outlive its parent.
class Child {
 public:
  // `work` gets a descriptor to write to, and returns the exit status.
  explicit Child(const std::function<int(int)>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t id() const { return id_; }
  // Waits until the child has written more, has ended, or the deadline has passed.
  Reading listen(std::chrono::steady_clock::time_point deadline);
  const std::string& heard() const { return heard_; }
  // Kills it if need be, and tells how it ended, such as "exit status 1".
  std::string end();

 private:
  bool has_exited() const;

  pid_t id_ = 0;
  int pipe_ = -1;
  std::string heard_;
};

void write_all(int descriptor, std::string_view text);

}  // namespace ferry::doctor
