#include <gtest/gtest.h>

#include "layout/sequence.hpp"

namespace ferry::layout {
namespace {

Layout listed(const Layout& part, const std::vector<std::int64_t>& offsets) {
  Sequence sequence;
  for (const std::int64_t offset : offsets) sequence.append(part, offset);
  return std::move(sequence).finish();
}

std::vector<std::int64_t> offsets_of(const Layout& layout, std::size_t start, std::size_t bytes) {
  std::vector<std::int64_t> offsets;
  layout.walk(start, bytes, [&](const Blocks& blocks) {
    for (std::size_t i = 0; i < blocks.count * blocks.width; ++i) {
      offsets.push_back(blocks.offset + static_cast<std::int64_t>(i / blocks.width) * blocks.step +
                        static_cast<std::int64_t>(i % blocks.width));
    }
  });
  return offsets;
}

TEST(Layout, EqualShapesReduceToTheSameLayout) {
  EXPECT_EQ(Layout(4).repeated(3, 4).repeated(2, 12), Layout(24));
  EXPECT_EQ(Layout(4).repeated(3, 8).repeated(2, 24), Layout(4).repeated(6, 8));
  EXPECT_EQ(listed(Layout(2), {10, 12, 20, 22, 30, 32}), Layout(4).repeated(3, 10).shifted(10));
  EXPECT_EQ(listed(Layout(2), {0, 5, 10, 100, 105, 110}), Layout(2).repeated(3, 5).repeated(2, 100));
  EXPECT_EQ(listed(Layout(1), {0, 3, 4, 7, 8, 11}), Layout(1).repeated(2, 3).repeated(3, 4));
  EXPECT_EQ(listed(Layout(2), {0, -5, -10}), Layout(2).repeated(3, -5));
  EXPECT_EQ(listed(Layout(1).repeated(2, 3), {0, 10, 50}), listed(Layout(1), {0, 3, 10, 13, 50, 53}));
}

TEST(Layout, FollowsTheDescriptionNotTheElements) {
  const Layout huge = Layout(8).repeated(1000UL * 1000 * 1000, 64);
  EXPECT_EQ(listed(huge, {0, 8, 24}).table()->entries().size(), 3U);
  EXPECT_EQ(offsets_of(huge, huge.bytes() - 1, 1), std::vector<std::int64_t>{huge.high() - 1});
}

TEST(Layout, NestsDeeperThanItsStrides) {
  Layout layout(1);
  std::vector<std::int64_t> expected{0};
  for (std::int64_t step = 3; step < 3000; step *= 3) {
    layout = layout.repeated(2, -step);
    for (const std::int64_t offset : std::vector(expected)) expected.push_back(offset - step);
  }
  EXPECT_EQ(offsets_of(layout, 0, layout.bytes()), expected);
  EXPECT_EQ(offsets_of(layout, 37, 50), std::vector(expected.begin() + 37, expected.begin() + 87));
  EXPECT_EQ(layout.low(), expected.back());
}

TEST(Layout, RejectsWhatOverflowsOrContradictsItself) {
  EXPECT_THROW(Layout(8).repeated(UINT64_MAX / 2, 16), Error);
  EXPECT_THROW(Table({{0, 8, 1}}, {}), Error);
  EXPECT_THROW(Table({{0, 8, 1}}, {Layout(4)}), Error);
}

}  // namespace
}  // namespace ferry::layout
