#include "layout/layout.hpp"

#include <algorithm>

#include "layout/table.hpp"

namespace ferry::layout {
namespace {

class Walker {
 public:
  explicit Walker(const std::function<void(const Blocks&)>& visit) : visit_(visit) {}

  void whole(const Layout& layout, std::int64_t base, std::size_t start, std::size_t bytes) const {
    strides(layout, layout.strides(), layout.bytes(), base + layout.origin(), start, bytes);
  }

 private:
  void strides(const Layout& layout, std::span<const Stride> left, std::size_t total, std::int64_t base,
               std::size_t start, std::size_t bytes) const {
    if (left.empty())
      return layout.table() ? table(*layout.table(), base, start, bytes)
                            : visit_({base + signed_(start), bytes, 1, 0});
    const std::size_t each = total / left[0].count;
    const std::int64_t step = left[0].step;
    base += signed_(start / each) * step;
    start %= each;
    while (bytes > 0) {
      const bool rows = start == 0 && bytes >= each && left.size() == 1 && !layout.table();
      const std::size_t steps = rows ? bytes / each : 1;
      const std::size_t taken = rows ? steps * each : std::min(bytes, each - start);
      if (rows) {
        visit_({base, each, steps, step});
      } else {
        strides(layout, left.subspan(1), each, base, start, taken);
      }
      bytes -= taken;
      if (bytes > 0) base += signed_(steps) * step;
      start = 0;
    }
  }

  void table(const Table& blocks, std::int64_t base, std::size_t start, std::size_t bytes) const {
    for (std::size_t index = blocks.find(start); bytes > 0; ++index) {
      const Table::Entry& entry = blocks.entries()[index];
      const std::size_t within = start - blocks.start_of(index);
      const std::size_t taken = std::min(bytes, entry.bytes - within);
      if (const Layout* child = blocks.child_of(entry)) {
        whole(*child, base + entry.offset, within, taken);
      } else {
        visit_({base + entry.offset + signed_(within), taken, 1, 0});
      }
      start += taken;
      bytes -= taken;
    }
  }

  static std::int64_t signed_(std::size_t value) { return static_cast<std::int64_t>(value); }
  const std::function<void(const Blocks&)>& visit_;
};

}  // namespace

Layout::Layout(std::shared_ptr<const Table> table)
    : leaf_bytes_(table->bytes()),
      table_(std::move(table)),
      bytes_(leaf_bytes_),
      low_(table_->low()),
      high_(table_->high()) {}

Layout Layout::repeated(std::uint64_t count, std::int64_t step) const {
  if (count == 0 || bytes_ == 0) return {};
  if (count == 1) return *this;
  Layout result = *this;
  const std::int64_t reach = checked_product(count - 1, step);
  result.bytes_ = static_cast<std::size_t>(checked_product(count, bytes_));
  result.low_ = checked_sum(low_, std::min<std::int64_t>(reach, 0));
  result.high_ = checked_sum(high_, std::max<std::int64_t>(reach, 0));
  if (contiguous() && std::cmp_equal(step, bytes_)) {
    result.leaf_bytes_ = result.bytes_;
  } else if (depth_ > 0 && step == checked_product(strides_[0].count, strides_[0].step)) {
    result.strides_[0].count *= count;
  } else if (depth_ < strides_.size()) {
    std::shift_right(result.strides_.begin(), result.strides_.end(), 1);
    result.strides_[0] = {count, step};
    ++result.depth_;
  } else {
    return Layout(std::make_shared<Table>(std::vector<Table::Entry>{{0, bytes_, 1}},
                                          std::vector{shifted(-origin_)}))
        .shifted(origin_)
        .repeated(count, step);
  }
  return result;
}

Layout Layout::shifted(std::int64_t by) const {
  if (bytes_ == 0) return {};
  Layout result = *this;
  result.origin_ = checked_sum(origin_, by);
  result.low_ = checked_sum(low_, by);
  result.high_ = checked_sum(high_, by);
  return result;
}

std::uint64_t Layout::alignment_bits() const {
  std::uint64_t bits = table_ ? table_->alignment_bits() : leaf_bytes_;
  for (const Stride& stride : strides()) bits |= static_cast<std::uint64_t>(stride.step);
  return bits;
}

std::size_t Layout::block_count() const { return repeats() * (table_ ? table_->block_count() : 1); }

std::size_t Layout::group_count() const {
  if (table_) return repeats() * table_->group_count();
  return depth_ == 0 ? repeats() : repeats() / strides().back().count;
}

void Layout::walk(std::size_t start, std::size_t bytes,
                  const std::function<void(const Blocks&)>& visit) const {
  if (bytes > 0) Walker(visit).whole(*this, 0, start, bytes);
}

bool Layout::same_shape(const Layout& other) const {
  if (leaf_bytes_ != other.leaf_bytes_ || !std::ranges::equal(strides(), other.strides())) return false;
  return table_ == other.table_ || (table_ && other.table_ && *table_ == *other.table_);
}

}  // namespace ferry::layout
