#include "support/config.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <regex>
#include <sstream>

#include "bench/tune/choice.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry {
namespace {

const Machine sample_machine{{"cpu", "AMD EPYC 7763 64-Core Processor"},
                             {"gpus", "4 x 10de:20b0"},
                             {"mpi", "Open MPI v5.0.8"},
                             {"network", "4 x 15b3:101b"}};

std::string sample_config() {
  std::stringstream text;
  text << std::ifstream(FERRY_SAMPLE_CONFIG).rdbuf();
  return text.str();
}

std::string only_complaint(const Config& config) {
  return config.complaints.size() == 1 ? config.complaints.front()
                                       : "not one: " + join(config.complaints, "|");
}

TEST(Config, TheSampleOfFormat1IsReadWhole) {
  const Config config = read_config(FERRY_SAMPLE_CONFIG, sample_machine);
  EXPECT_EQ(join(config.complaints, "|"), "");
  const Settings read = read_settings(config.entries);
  EXPECT_EQ(read.given.size(), 10);
  EXPECT_EQ(std::tuple(read.chunk_size, read.collective_threshold, read.eager_limit, read.ipc_threshold),
            std::tuple(MiB, 2 * KiB, 16 * KiB, 64 * KiB));
  EXPECT_EQ(std::tuple(read.ipc_threshold_same_gpu, read.native_threshold, read.nccl_threshold,
                       read.pinned_threshold),
            std::tuple(512 * KiB, 1, 256 * KiB, 128 * KiB));
  EXPECT_EQ(std::tuple(read.native, read.allow_mailbox, read.allow_ipc),
            std::tuple(Choice::off, false, true));
}

TEST(Config, TheWayThatItWasSavedChangesNothing) {
  const std::string clean = sample_config();
  const auto replaced = [&](const char* from, const char* to) {
    return std::regex_replace(clean, std::regex(from), to);
  };
  std::string capitals = clean;
  for (char& letter : capitals) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  const std::string from_format = clean.substr(clean.find("format = "));
  for (const std::string& text :
       {replaced("\n", "\r\n"), "\xEF\xBB\xBF" + clean, "\xEF\xBB\xBF" + from_format, capitals,
        normalized(clean), replaced("\n", " # a = b\n\n \t\n"), replaced(" = ", "="),
        replaced(" = ", "\t=  "), replaced("FERRY_", "")}) {
    const Config config = parse_config("file", text, sample_machine);
    EXPECT_EQ(config.entries, parse_config("file", clean, sample_machine).entries) << text;
    EXPECT_EQ(join(config.complaints, "|"), "") << text;
  }
}

TEST(Config, ABadLineGetsItsNumberAndTheCauseAndTheRestApplies) {
  for (const auto& [line, cause] : std::map<std::string, std::string>{
           {"chunk_size 1m", "it is not of the form NAME = VALUE"},
           {"= 4", "it is not of the form NAME = VALUE"},
           {"chunk_sise = 1m", "ferry_chunk_sise is not a setting; did you mean FERRY_CHUNK_SIZE?"},
           {"chunk_size = 1",
            "FERRY_CHUNK_SIZE takes a size from 4 KiB to 8 MiB, with a unit such as k or MiB"},
           {"native =", "FERRY_NATIVE takes auto, on or off"},
           {"helper_thread = off", "FERRY_HELPER_THREAD can be set only in the environment"}}) {
    const Config config = parse_config("file", "format = 1\r\n\r\n# a\r\n" + line + "\r\nnccl = off", {});
    EXPECT_EQ(only_complaint(config), "file, line 4, is ignored: " + cause);
    EXPECT_EQ(config.entries, std::vector<std::string>{"ferry_nccl=off"});
  }
}

TEST(Config, AnotherMachineOrFormatGivesOneLineAndTheDefaults) {
  const auto refusal = [](const std::string& text, const Machine& machine) {
    const Config config = parse_config("file", text, machine);
    return config.entries.empty() ? only_complaint(config) : "applied";
  };
  for (const auto& [name, value] : sample_machine) {
    Machine other = sample_machine;
    other[name] = "another";
    EXPECT_NE(refusal(sample_config(), other).find("it was made with " + name), std::string::npos);
  }
  EXPECT_TRUE(refusal("nccl = off\nformat = 2", {})
                  .ends_with("line 2 gives format '2', and this Ferry reads format 1"));
  EXPECT_TRUE(refusal("nccl = off", {}).ends_with("it has no line `format = 1`"));
  EXPECT_TRUE(refusal(std::string("\xFF\xFE"
                                  "f\0o\0",
                                  6),
                      {})
                  .ends_with("it is not UTF-8 text; save it as that"));
  EXPECT_EQ(refusal("format = 1\nnccl = off", sample_machine), "applied");
}

TEST(Config, WhatIsNoSmallFileIsRefusedUnread) {
  const std::filesystem::path file = testing::TempDir() + "ferry-config-" + std::to_string(getpid());
  EXPECT_TRUE(only_complaint(read_config(file, {})).ends_with("No such file or directory"));
  EXPECT_TRUE(only_complaint(read_config(file.parent_path(), {})).ends_with("Is a directory"));
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  EXPECT_TRUE(only_complaint(read_config(file, {})).ends_with("it is not a plain file"));
  remove(file);
  std::ofstream(file) << "format = 1\n" << std::string(MiB - 11, '\n');
  EXPECT_EQ(join(read_config(file, {}).complaints, "|"), "");
  resize_file(file, MiB + 1);
  EXPECT_TRUE(only_complaint(read_config(file, {})).ends_with("it is larger than 1 MiB"));
  remove(file);
}

TEST(Config, WhatIsWrittenIsReadBackWhateverItsNotesHold) {
  const Machine machine = this_machine("An MPI #1, of\tsorts\nformat = 9");
  const Config config =
      parse_config("file", config_text(machine, {"FERRY_NCCL=on"}, {"a\nnative = on"}), machine);
  EXPECT_EQ(config.entries, std::vector<std::string>{"ferry_nccl=on"});
  EXPECT_EQ(join(config.complaints, "|"), "");
}

std::size_t threshold_for(const std::vector<double>& upper_over_lower, std::size_t usual) {
  std::map<std::size_t, tune::Sides> costs;
  for (const double ratio : upper_over_lower)
    costs.emplace(KiB << costs.size(), tune::Sides{0, std::log(ratio), 1});
  return tune::best_threshold(costs, usual, GiB);
}

TEST(Tuning, AThresholdGoesWhereTheSidesCrossUnlessThatIsWithinTheNoise) {
  EXPECT_EQ(threshold_for({2, 1.5, 0.8, 0.5}, KiB), 4 * KiB);
  EXPECT_EQ(threshold_for({2, 1.5, 0.8, 0.5}, MiB), 4 * KiB);
  EXPECT_EQ(threshold_for({0.9, 0.9, 0.8, 0.5}, 4 * KiB), 0);
  EXPECT_EQ(threshold_for({2, 2, 2, 2}, 4 * KiB), GiB);
  EXPECT_EQ(threshold_for({0.99, 0.98, 1.01, 1.02}, 4 * KiB), 4 * KiB);
  EXPECT_EQ(threshold_for({2, 0.9, 2, 0.5}, KiB), 8 * KiB);
  EXPECT_EQ(threshold_for({0.5, 0.5, INFINITY, 0.5}, KiB), 8 * KiB);
}

TEST(Config, OnlyTheFirstBadLinesAreReportedAndLaterGoodOnesApply) {
  std::string text = "format = 1\n";
  for (int line = 0; line < 100; ++line) text += "junk\n";
  const Config config = parse_config("file", text + "chunk_size = 64k\n", {});
  EXPECT_EQ(config.complaints.size(), 20);
  EXPECT_EQ(config.entries, std::vector<std::string>{"ferry_chunk_size=64k"});
}

TEST(Tuning, TheUsualAlternativeStaysUnlessAnotherIsClearlyBetter) {
  EXPECT_EQ(tune::best_alternative({10, 9.95, 11}, 2), 0);
  EXPECT_EQ(tune::best_alternative({10, 9.95, 9.5}, 2), 2);
}

TEST(Tuning, NoGainMakesUpForALossAboveTheBound) {
  const auto best = [](double time) {
    return tune::best_alternative(
        {2 * std::log(100), tune::bounded_cost(time, 100) + tune::bounded_cost(10, 100)}, 2);
  };
  EXPECT_EQ(best(104), 1);
  EXPECT_EQ(best(106), 0);
}

}  // namespace
}  // namespace ferry
