#pragma once
#include <cstdio>

namespace ferry::bench {

// A line on standard error that says what is being measured, for as long as this lives.
class Progress {
 public:
  Progress(bool shown, const std::string& text) : shown_(shown) {
    if (shown_) std::fprintf(stderr, "\033[K%s\r", text.c_str());
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_) std::fputs("\033[K", stderr);
  }

 private:
  bool shown_;
};

}  // namespace ferry::bench
