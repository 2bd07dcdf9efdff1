// One rank's timeline, in a file of its own that is whole after each save, for a job that never reaches its
// end.
#pragma once
#include <span>
#include <string>

#include "support/descriptor.hpp"
#include "support/profile.hpp"

namespace ferry::report {

// "out/t.json" gives "out/t.rank3.json".
std::string path_of_own_timeline(const std::string& path, std::string_view rank);

class RunningTimeline {
 public:
  // `path` is that of the job's timeline. If the file cannot be written, it says so once.
  RunningTimeline(const std::string& path, int rank);

  // Adds the profile's new events. `unfinished` replace those of the last save.
  void save(Profile& profile, std::span<const Profile::Span> unfinished);
  void remove();

 private:
  void write(const std::string& lasting, std::string rest);

  std::string path_;
  int rank_;
  Descriptor file_;
  std::size_t spans_saved_ = 0, lasting_bytes_ = 0, bytes_ = 0;
  bool has_unfinished_ = false;
};

}  // namespace ferry::report
