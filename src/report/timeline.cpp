#include "report/timeline.hpp"

#include "report/json_text.hpp"
#include "support/numbers.hpp"

namespace ferry::report {

// Viewers take process 0 for the system, so a rank's number is one higher.
std::string process_event(int rank, std::string_view name) {
  return fmt::format(
      "\n"
      R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
      rank + 1, json_text(name));
}

std::string events_of(const Profile& profile, const Profile::Span& span, int rank, std::size_t number) {
  const double start = 1e6 * profile.seconds_at(span.start);
  const double end = 1e6 * profile.seconds_at(span.end);
  if (span.kind == Profile::Span::Kind::call || span.kind == Profile::Span::Kind::unfinished_call) {
    return fmt::format(
        ",\n"
        R"({{"ph":"X","cat":"call","name":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}{}}})",
        span.call, rank + 1, (std::int64_t{rank} + 1) * 1000 + span.thread % 1000, start, end - start,
        span.kind == Profile::Span::Kind::call ? "" : R"(,"args":{"unfinished":true})");
  }
  const bool is_transfer = span.kind == Profile::Span::Kind::transfer;
  const std::string shared = fmt::format(
      R"("cat":"{}","name":"{}","pid":{},"id2":{{"local":"{:#x}"}})", is_transfer ? "transfer" : "wait",
      is_transfer ? name_of(span.entry.route) : span.call, rank + 1, number);
  std::string facts;
  if (is_transfer)
    facts = fmt::format(R"("call":"{}","bytes":{},"host_bytes":{})", span.call, span.entry.bytes,
                        span.entry.host_bytes);
  if (span.entry.why != nullptr) facts += ",\"reason\":" + json_text(span.entry.why);
  return fmt::format(
      ",\n"
      R"({{"ph":"b",{0},"ts":{1:.3f},"args":{{{2}}}}},)"
      "\n"
      R"({{"ph":"e",{0},"ts":{3:.3f}}})",
      shared, start, facts, end);
}

void write_events(const Profile& profile, int rank, const std::function<void(const std::string&)>& write) {
  std::string piece = (rank == 0 ? "" : ",") + process_event(rank, fmt::format("rank {}", rank));
  std::size_t number = 0;
  for (const Profile::Span& span : profile.spans()) {
    if (piece.size() >= MiB) write(std::exchange(piece, {}));
    piece += events_of(profile, span, rank, ++number);
  }
  write(piece);
}

}  // namespace ferry::report
