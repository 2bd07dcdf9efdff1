#include "support/settings.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "support/text.hpp"

namespace ferry {
namespace {

Settings with(const std::vector<std::string>& environment) { return read_settings(environment); }

TEST(Settings, SizesTakeUnitsCaseAndSpaces) {
  for (const char* text : {"65536", "64k", " 64 KiB ", "64KB", "64 K", "65536 b", "0.0625m"})
    EXPECT_EQ(parse_size(text), 64 * KiB) << text;
  for (const char* text : {"", "k", "-1", "64 kk", "1e3", "1.5", "nan", "inf", "64 KiB x", "99999999999 T"})
    EXPECT_FALSE(parse_size(text)) << text;
}

TEST(Settings, TimesTakeUnitsCaseAndSpaces) {
  using namespace std::chrono_literals;
  for (const char* text : {"1500us", " 1.5 ms ", "1.5MS", "0.0015s"})
    EXPECT_EQ(parse_duration(text), 1500us) << text;
  for (const char* text : {"", "5", "s", "-1s", "5 minutes", "nan s", "inf s"})
    EXPECT_FALSE(parse_duration(text)) << text;
  EXPECT_EQ(with({"FERRY_KERNEL_WAIT=0"}).kernel_wait, 0s);
  EXPECT_EQ(with({"FERRY_KERNEL_WAIT=61s"}).complaints.size(), 1U);
  EXPECT_EQ(duration_text(1500us), "1.5 ms");
}

TEST(Settings, SwitchesTakeEveryUsualWord) {
  for (const std::string word : {"1", "ON", " true", "Yes "})
    EXPECT_TRUE(with({"FERRY_LOG=" + word}).log_routes) << word;
  for (const std::string word : {"0", "Off", "FALSE", " no "})
    EXPECT_FALSE(with({"FERRY_HELPER_THREAD=" + word}).helper_thread) << word;
}

TEST(Settings, NamesAndListsTakeAnyCase) {
  const Settings settings =
      with({"ferry_log= Routes ", "FERRY_ROUTES=Shared, self", "FERRY_CHUNK_SIZE=", "PATH=/bin"});
  EXPECT_TRUE(settings.log_routes && settings.allow_shared && settings.allow_self && !settings.allow_ipc);
  EXPECT_EQ(settings.chunk_size, Settings{}.chunk_size);
  EXPECT_TRUE(settings.complaints.empty());
}

TEST(Settings, ABadValueKeepsTheDefaultAndSaysWhatItTakes) {
  const Settings settings = with({"FERRY_EAGER_LIMIT=12", "FERRY_ROUTES=ipc,warp"});
  EXPECT_EQ(settings.eager_limit, Settings{}.eager_limit);
  EXPECT_TRUE(settings.allow_shared);
  EXPECT_EQ(
      settings.complaints,
      (std::vector<std::string>{
          "FERRY_EAGER_LIMIT='12' is ignored: it takes a size from 128 B to 1 GiB, with a unit such as k or "
          "MiB",
          "FERRY_ROUTES='ipc,warp' is ignored: it takes all, none, or a list of self, mailbox, ipc and "
          "shared"}));
}

TEST(Settings, AMisspeltNameGetsTheNearest) {
  EXPECT_EQ(with({"FERRY_EGER_LIMT=1k"}).complaints,
            std::vector<std::string>{"FERRY_EGER_LIMT is not a setting; did you mean FERRY_EAGER_LIMIT?"});
}

TEST(Settings, ShownValuesReadBackTheSame) {
  const Settings changed = with({"FERRY_ROUTES=shared self", "FERRY_CHUNK_SIZE=1.5m", "FERRY_NCCL=yes"});
  std::vector<std::string> shown;
  for (const SettingText& text : describe_settings(changed)) shown.push_back(text.name + "=" + text.value);
  const Settings again = with(shown);
  EXPECT_TRUE(again.complaints.empty());
  EXPECT_TRUE(again.allow_self && again.allow_shared && !again.allow_ipc);
  EXPECT_EQ(again.chunk_size, 1536 * KiB);
  EXPECT_EQ(again.nccl, Choice::on);
}

TEST(Settings, KernelsOfAmdGpusWaitOnlyIfAsked) {
  using std::chrono::microseconds;
  EXPECT_EQ(with({"FERRY_GPU=cuda"}).kernel_wait, microseconds(200));
  EXPECT_EQ(with({"FERRY_GPU=hip"}).kernel_wait, microseconds(0));
  EXPECT_EQ(with({"FERRY_GPU=hip", "FERRY_KERNEL_WAIT=soon"}).kernel_wait, microseconds(0));
  const Settings asked = with({"FERRY_KERNEL_WAIT=200us", "FERRY_GPU=hip"});
  EXPECT_EQ(asked.kernel_wait, microseconds(200));
  const std::vector<SettingText> texts = describe_settings(asked);
  const auto shown = std::ranges::find(texts, "FERRY_KERNEL_WAIT", &SettingText::name);
  ASSERT_NE(shown, texts.end());
  EXPECT_EQ(with({"FERRY_GPU=cuda", "FERRY_KERNEL_WAIT=" + shown->default_value}).kernel_wait,
            microseconds(0));
}

TEST(Settings, AllAreDocumented) {
  std::stringstream page;
  page << std::ifstream(FERRY_SETTINGS_PAGE).rdbuf();
  for (const SettingText& setting : describe_settings({}))
    EXPECT_NE(page.str().find("`" + setting.name + "`"), std::string::npos) << setting.name;
}

}  // namespace
}  // namespace ferry
