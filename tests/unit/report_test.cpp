#include <gtest/gtest.h>

#include "report/advice.hpp"
#include "support/numbers.hpp"

namespace ferry::report {
namespace {

Summary summary_with(const char* reason, std::uint64_t mean_bytes, double share) {
  Summary summary(Profile(false), 10, 0);
  const Figures fallen{4, 4 * mean_bytes, 0, share};
  summary.rows[{"MPI_Recv", Route::shared}] = {fallen, {{reason, fallen}}};
  summary.rows[{"MPI_Recv", Route::ipc}].all = {1, MiB, 0, 1 - share};
  return summary;
}

TEST(Advice, IsGivenOnlyWhereItWouldHelp) {
  using Sentences = std::vector<std::string>;
  EXPECT_EQ(advice_on(summary_with("below FERRY_IPC_THRESHOLD", MiB, 0.5)),
            Sentences{"Lower FERRY_IPC_THRESHOLD."});
  EXPECT_EQ(advice_on(summary_with("below FERRY_IPC_THRESHOLD", MiB, 0.01)), Sentences{});
  EXPECT_EQ(advice_on(summary_with("below FERRY_IPC_THRESHOLD", 16 * KiB, 0.5)), Sentences{});
  Summary waiting = summary_with("no remedy is known", MiB, 0.5);
  waiting.by_rank[0].times.peer = 1;
  waiting.default_stream_seconds = 0.05;
  EXPECT_EQ(advice_on(waiting), Sentences{});
  waiting.default_stream_seconds = 0.2;
  EXPECT_NE(advice_on(waiting).at(0).find("default stream"), std::string::npos);
}

TEST(Advice, NamesARankOnlyIfTheOthersWaitLongForIt) {
  Summary summary(Profile(false), 10, 0);
  for (const int rank : {0, 1, 2}) summary.by_rank[rank].times.peer = 5;
  summary.by_rank[2].times.peer = 4.5;
  EXPECT_FALSE(late_rank_of(summary));
  summary.by_rank[2].times = {.peer = 1, .moving = 4};
  EXPECT_EQ(advice_on(summary).at(0),
            "Rank 2 is late: the others each wait 4.00 s longer than it does. It spends that time moving "
            "data. Spread the messages more evenly.");
}

TEST(Summary, RefusesBytesThatAreCutShort) {
  Summary summary = summary_with("a reason", MiB, 0.5);
  const std::vector<std::byte> bytes = summary.serialize();
  summary.add(bytes);
  EXPECT_EQ(summary.rows.at({"MPI_Recv", Route::shared}).fallbacks.at("a reason").count, 8);
  EXPECT_THROW(summary.add(std::span(bytes).first(bytes.size() - 1)), Error);
}

}  // namespace
}  // namespace ferry::report
