#include "layout/table.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include "gpu/memory.hpp"

namespace ferry::layout {
namespace {
std::atomic<std::uint64_t> last_id{0};
}

Table::Table(std::vector<Entry> entries, std::vector<Layout> children)
    : id_(++last_id), entries_(std::move(entries)), children_(std::move(children)) {
  if (entries_.empty()) throw Error(Fault::type, "a block table is empty");
  starts_.reserve(entries_.size() + 1);
  for (const Entry& entry : entries_) {
    if (entry.bytes == 0 || entry.child > children_.size() ||
        (entry.child != 0 && child_of(entry)->bytes() != entry.bytes)) {
      throw Error(Fault::type, "a block table is inconsistent");
    }
    const Layout* child = child_of(entry);
    starts_.push_back(static_cast<std::size_t>(checked_sum(starts_.back(), entry.bytes)));
    low_ = std::min(low_, checked_sum(entry.offset, child != nullptr ? child->low() : 0));
    high_ = std::max(high_, child != nullptr ? checked_sum(entry.offset, child->high())
                                             : checked_sum(entry.offset, entry.bytes));
    alignment_bits_ |= static_cast<std::uint64_t>(entry.offset) | entry.bytes;
    block_count_ += child != nullptr ? child->block_count() : 1;
    group_count_ += child != nullptr ? child->group_count() : 1;
  }
  for (const Layout& child : children_)
    alignment_bits_ |= child.alignment_bits() | static_cast<std::uint64_t>(child.origin());
}

std::size_t Table::find(std::size_t position) const {
  return static_cast<std::size_t>(std::ranges::upper_bound(starts_, position) - starts_.begin()) - 1;
}

const std::vector<std::int64_t>& Table::probes() const {
  std::call_once(probes_made_, [&] {
    // The lowest and the highest offset of each window vouch for all between them.
    constexpr auto window = static_cast<std::int64_t>(gpu::address_block_bytes);
    std::map<std::int64_t, std::pair<std::int64_t, std::int64_t>> windows;
    const auto note = [&](std::int64_t offset) {
      auto& [lowest, highest] = windows.try_emplace((offset - low_) / window, offset, offset).first->second;
      lowest = std::min(lowest, offset);
      highest = std::max(highest, offset);
    };
    for (const Entry& entry : entries_) {
      const Layout* child = child_of(entry);
      note(entry.offset + (child != nullptr ? child->low() : 0));
      note(entry.offset + (child != nullptr ? child->high() : static_cast<std::int64_t>(entry.bytes)) - 1);
    }
    for (const auto& [index, ends] : windows) probes_.insert(probes_.end(), {ends.first, ends.second});
  });
  return probes_;
}

}  // namespace ferry::layout
