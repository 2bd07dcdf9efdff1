#include "report/running_timeline.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <filesystem>

#include "report/timeline.hpp"
#include "support/log.hpp"

namespace ferry::report {

std::string path_of_own_timeline(const std::string& path, std::string_view rank) {
  std::filesystem::path own(path);
  return own.replace_extension(fmt::format(".rank{}{}", rank, own.extension().string()));
}

RunningTimeline::RunningTimeline(const std::string& path, int rank)
    : path_(path_of_own_timeline(path, std::to_string(rank))),
      rank_(rank),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (!file_) say(fmt::format("cannot write {}: {}", path_, std::generic_category().message(errno)));
  write(std::string(timeline_opening) + process_event(rank, fmt::format("rank {}", rank)), {});
}

void RunningTimeline::save(Profile& profile, std::span<const Profile::Span> unfinished) {
  std::string lasting;
  std::string rest;
  for (const Profile::Span& span : profile.spans_from(spans_saved_))
    lasting += events_of(profile, span, rank_, ++spans_saved_);
  for (const Profile::Span& span : unfinished) rest += events_of(profile, span, rank_, 0);
  if (std::exchange(has_unfinished_, !rest.empty()) || has_unfinished_ || !lasting.empty())
    write(lasting, std::move(rest));
}

// In one call, with spaces over what is left of the last one's end.
void RunningTimeline::write(const std::string& lasting, std::string rest) {
  if (!file_) return;
  std::string text = lasting + std::move(rest) + std::string(timeline_closing);
  bytes_ = std::max(bytes_, lasting_bytes_ + text.size());
  text.resize(bytes_ - lasting_bytes_, ' ');
  if (pwrite(file_.get(), text.data(), text.size(), static_cast<off_t>(lasting_bytes_)) != std::ssize(text)) {
    say(fmt::format("cannot write all of {}; its disk may be full", path_));
    file_ = Descriptor();
  }
  lasting_bytes_ += lasting.size();
}

void RunningTimeline::remove() {
  file_ = Descriptor();
  if (bytes_ > 0) unlink(path_.c_str());
}

}  // namespace ferry::report
