#pragma once
#include <mutex>
#include <vector>

#include "layout/layout.hpp"

namespace ferry::layout {

// The irregular part of a layout: a list of blocks and of smaller layouts. Immutable.
class Table {
 public:
  struct Entry {
    std::int64_t offset;
    std::uint64_t bytes;
    std::uint64_t child;  // 0 for a plain block, else 1 + an index into the children
    bool operator==(const Entry&) const = default;
  };

  // Throws if an entry is empty or does not match its child: a table may come from a peer.
  Table(std::vector<Entry> entries, std::vector<Layout> children);

  // Never reused within a process.
  std::uint64_t id() const { return id_; }
  const std::vector<Entry>& entries() const { return entries_; }
  const std::vector<Layout>& children() const { return children_; }
  const Layout* child_of(const Entry& entry) const {
    return entry.child == 0 ? nullptr : &children_[entry.child - 1];
  }

  std::size_t bytes() const { return starts_.back(); }
  // An entry's packed position. One past the last entry gives `bytes()`.
  std::size_t start_of(std::size_t index) const { return starts_[index]; }
  // The entry that holds a packed position.
  std::size_t find(std::size_t position) const;

  std::int64_t low() const { return low_; }
  std::int64_t high() const { return high_; }
  std::uint64_t alignment_bits() const { return alignment_bits_; }
  std::size_t block_count() const { return block_count_; }
  std::size_t group_count() const { return group_count_; }

  // A few offsets such that, if each is a host address, the ends of every entry are.
  const std::vector<std::int64_t>& probes() const;

  bool operator==(const Table& other) const {
    return entries_ == other.entries_ && children_ == other.children_;
  }

 private:
  std::uint64_t id_;
  std::vector<Entry> entries_;
  std::vector<Layout> children_;
  std::vector<std::size_t> starts_{0};
  std::int64_t low_ = INT64_MAX;
  std::int64_t high_ = INT64_MIN;
  std::uint64_t alignment_bits_ = 0;
  std::size_t block_count_ = 0;
  std::size_t group_count_ = 0;
  mutable std::once_flag probes_made_;
  mutable std::vector<std::int64_t> probes_;
};

}  // namespace ferry::layout
