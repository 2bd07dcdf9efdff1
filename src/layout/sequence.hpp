#pragma once
#include <optional>
#include <vector>

#include "layout/table.hpp"

namespace ferry::layout {

// Joins layouts, one after the other, into the simplest layout that holds them all.
class Sequence {
 public:
  void append(const Layout& part, std::int64_t offset = 0);
  Layout finish() &&;

 private:
  void append_block(std::int64_t offset, std::size_t bytes);
  std::optional<Layout> as_strides() const;
  Sequence flattened() const;
  std::optional<Sequence> unmerged() const;

  std::vector<Table::Entry> entries_;
  std::vector<Layout> children_;  // each with its origin at 0
};

}  // namespace ferry::layout
