#pragma once
#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

namespace ferry::bench {

// Another run of this program, outside this job and without Ferry. It does not outlive this object.
class Child {
 public:
  // `programs` is a folder to put first on its PATH.
  Child(const std::vector<std::string>& arguments, const std::string& programs);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Whether it prints `text` before it ends or the time is up.
  bool prints(std::string_view text, std::chrono::seconds limit);
  bool has_ended() const;

 private:
  // Waits a moment for output, and says whether there was any.
  bool read_some();

  pid_t process_ = 0;
  int pipe_ = -1;
  std::string output_;
};

std::string own_program();

}  // namespace ferry::bench
