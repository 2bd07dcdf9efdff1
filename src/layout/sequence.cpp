#include "layout/sequence.hpp"

#include <algorithm>

#include "support/tuning.hpp"

namespace ferry::layout {
namespace {

// Finds the innermost stride among every `spacing`-th entry, if all of them follow one.
std::optional<Stride> innermost_stride(const std::vector<Table::Entry>& entries, std::size_t spacing) {
  const std::size_t count = entries.size() / spacing;
  const auto gap_before = [&](std::size_t i) {
    return entries[i * spacing].offset - entries[(i - 1) * spacing].offset;
  };
  const std::int64_t step = gap_before(1);
  std::size_t run = 2;
  while (run < count && gap_before(run) == step) ++run;
  if (count % run != 0) return std::nullopt;
  for (std::size_t i = run; i < count; ++i) {
    if (i % run != 0 && gap_before(i) != step) return std::nullopt;
  }
  return Stride{run, step};
}

}  // namespace

void Sequence::append(const Layout& part, std::int64_t offset) {
  if (part.bytes() == 0) return;
  offset = checked_sum(offset, part.origin());
  if (part.contiguous()) return append_block(offset, part.bytes());
  if (children_.empty() || !children_.back().same_shape(part))
    children_.push_back(part.shifted(-part.origin()));
  entries_.push_back({offset, part.bytes(), children_.size()});
}

void Sequence::append_block(std::int64_t offset, std::size_t bytes) {
  if (!entries_.empty() && entries_.back().child == 0 &&
      checked_sum(entries_.back().offset, entries_.back().bytes) == offset) {
    entries_.back().bytes += bytes;
  } else {
    entries_.push_back({offset, bytes, 0});
  }
}

std::optional<Layout> Sequence::as_strides() const {
  const Table::Entry& first = entries_.front();
  if (!std::ranges::all_of(entries_,
                           [&](const auto& e) { return e.bytes == first.bytes && e.child == first.child; })) {
    return std::nullopt;
  }
  Layout layout = first.child == 0 ? Layout(first.bytes) : children_[first.child - 1];
  for (std::size_t spacing = 1; spacing < entries_.size();) {
    const auto stride = innermost_stride(entries_, spacing);
    if (!stride) return std::nullopt;
    layout = layout.repeated(stride->count, stride->step);
    spacing *= stride->count;
  }
  return layout.shifted(first.offset);
}

Sequence Sequence::flattened() const {
  Sequence flat;
  for (const Table::Entry& entry : entries_) {
    const Layout part = entry.child == 0 ? Layout(entry.bytes) : children_[entry.child - 1];
    if (part.block_count() > tuning::most_blocks_to_flatten) {
      flat.append(part, entry.offset);
      continue;
    }
    part.walk(0, part.bytes(), [&](const Blocks& blocks) {
      for (std::size_t i = 0; i < blocks.count; ++i) {
        flat.append_block(entry.offset + blocks.offset + static_cast<std::int64_t>(i) * blocks.step,
                          blocks.width);
      }
    });
  }
  return flat;
}

// Where one row of a regular pattern ends just as the next begins, two blocks have become one of
// twice the length. This parts them again.
std::optional<Sequence> Sequence::unmerged() const {
  const std::size_t bytes = entries_.front().bytes;
  Sequence parted;
  for (const Table::Entry& entry : entries_) {
    if (entry.child != 0 || (entry.bytes != bytes && entry.bytes != 2 * bytes)) return std::nullopt;
    parted.entries_.push_back({entry.offset, bytes, 0});
    if (entry.bytes != bytes) parted.entries_.push_back({checked_sum(entry.offset, bytes), bytes, 0});
  }
  if (parted.entries_.size() == entries_.size()) return std::nullopt;
  return parted;
}

Layout Sequence::finish() && {
  if (entries_.empty()) return {};
  if (auto regular = as_strides()) return *regular;
  if (!children_.empty()) {
    *this = flattened();
    if (auto regular = as_strides()) return *regular;
  }
  if (const auto parted = unmerged()) {
    if (auto regular = parted->as_strides()) return *regular;
  }
  const std::int64_t origin = entries_.front().offset;
  for (Table::Entry& entry : entries_) entry.offset -= origin;
  return Layout(std::make_shared<Table>(std::move(entries_), std::move(children_))).shifted(origin);
}

}  // namespace ferry::layout
