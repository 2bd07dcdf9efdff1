#include "datatype/analysis.hpp"

#include <algorithm>

#include "datatype/contents.hpp"
#include "layout/sequence.hpp"

namespace ferry::datatype {
namespace {

using layout::checked_product;
using layout::Layout;
using Numbers = std::span<const std::int64_t>;

std::uint64_t count_of(std::int64_t number) { return narrow<std::uint64_t>(number); }

Analysis predefined(MPI_Datatype type) {
  MPI_Count size = 0;
  MPI_Count low = 0;
  MPI_Count span = 0;
  pass_on(PMPI_Type_size_x(type, &size));
  pass_on(PMPI_Type_get_true_extent_x(type, &low, &span));
  Analysis result{Layout(count_of(size)), 0, count_of(size)};
  result.signature = std::make_shared<Signature>(count_of(size));
  if (size > 0 && span > size) {  // a pair whose int is set apart by padding
    layout::Sequence pair;
    pair.append(Layout(count_of(size) - sizeof(int)));
    pair.append(Layout(sizeof(int)), span - static_cast<MPI_Count>(sizeof(int)));
    result.layout = std::move(pair).finish();
  }
  const bool may_hold_padding = size >= 16 && type != MPI_C_DOUBLE_COMPLEX &&
                                type != MPI_CXX_DOUBLE_COMPLEX && type != MPI_DOUBLE_COMPLEX;
  result.keeps_bits = !may_hold_padding && type != MPI_C_BOOL && type != MPI_CXX_BOOL;
  return result;
}

Layout strided(const Analysis& old, Numbers numbers, std::int64_t step) {
  if (step == -1 && !host_mpi_steps_back_by_one()) step = checked_product(numbers[1], old.extent);
  return old.times(numbers[1]).repeated(count_of(numbers[0]), step);
}

// `lengths` has one value for all blocks, or one for each.
Layout indexed(const Analysis& old, Numbers lengths, Numbers offsets, std::int64_t unit) {
  layout::Sequence sequence;
  Layout block;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    if (i == 0 || (i < lengths.size() && lengths[i] != lengths[i - 1])) block = old.times(lengths[i]);
    sequence.append(block, checked_product(offsets[i], unit));
  }
  return std::move(sequence).finish();
}

// Builds an array type one dimension at a time, from the fastest-varying outwards.
template <class Select>
Layout array(const Analysis& old, Numbers sizes, std::int64_t order, Select select) {
  Layout layout = old.layout;
  std::int64_t step = old.extent;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::size_t dimension = order == MPI_ORDER_C ? sizes.size() - 1 - i : i;
    layout = select(layout, dimension, step);
    step = checked_product(step, sizes[dimension]);
  }
  return layout;
}

Layout subarray(const Analysis& old, Numbers numbers) {
  const std::size_t n = count_of(numbers[0]);
  return array(old, numbers.subspan(1, n), numbers[1 + 3 * n],
               [&](const Layout& inner, std::size_t d, std::int64_t step) {
                 return inner.repeated(count_of(numbers[1 + n + d]), step)
                     .shifted(checked_product(numbers[1 + 2 * n + d], step));
               });
}

// The indices of one dimension that one of `owners` gets when blocks are dealt out in turn.
Layout dealt(const Layout& inner, std::int64_t step, std::int64_t size, std::int64_t block,
             std::int64_t owners, std::int64_t owner) {
  const std::int64_t first = checked_product(block, owner);
  const std::int64_t round = checked_product(block, owners);
  const std::int64_t whole = first + block > size ? 0 : (size - first - block) / round + 1;
  const std::int64_t rest_at = first + whole * round;
  layout::Sequence sequence;
  sequence.append(
      inner.repeated(count_of(block), step).repeated(count_of(whole), checked_product(round, step)),
      first * step);
  if (rest_at < size) sequence.append(inner.repeated(count_of(size - rest_at), step), rest_at * step);
  return std::move(sequence).finish();
}

Layout darray(const Analysis& old, Numbers numbers) {
  const std::size_t n = count_of(numbers[2]);
  const Numbers sizes = numbers.subspan(3, n);
  const Numbers grid = numbers.subspan(3 + 3 * n, n);
  return array(old, sizes, numbers[3 + 4 * n], [&](const Layout& inner, std::size_t d, std::int64_t step) {
    const std::int64_t distribution = numbers[3 + n + d];
    if (distribution == MPI_DISTRIBUTE_NONE) return inner.repeated(count_of(sizes[d]), step);
    std::int64_t place = numbers[1];  // the process grid is row-major in either order
    for (std::size_t later = d + 1; later < n; ++later) place /= grid[later];
    std::int64_t block = numbers[3 + 2 * n + d];
    if (block == MPI_DISTRIBUTE_DFLT_DARG)
      block = distribution == MPI_DISTRIBUTE_BLOCK ? (sizes[d] + grid[d] - 1) / grid[d] : 1;
    return dealt(inner, step, sizes[d], std::max<std::int64_t>(block, 1), grid[d], place % grid[d]);
  });
}

Layout from_one_type(int combiner, Numbers numbers, const Analysis& old) {
  const auto listed = [&](std::size_t lengths, std::int64_t unit) {
    return indexed(old, numbers.subspan(1, lengths), numbers.subspan(1 + lengths, count_of(numbers[0])),
                   unit);
  };
  switch (combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED: return old.layout;
    case MPI_COMBINER_CONTIGUOUS: return old.times(numbers[0]);
    case MPI_COMBINER_VECTOR: return strided(old, numbers, checked_product(numbers[2], old.extent));
    case MPI_COMBINER_HVECTOR: return strided(old, numbers, numbers[2]);
    case MPI_COMBINER_INDEXED: return listed(count_of(numbers[0]), old.extent);
    case MPI_COMBINER_HINDEXED: return listed(count_of(numbers[0]), 1);
    case MPI_COMBINER_INDEXED_BLOCK: return listed(1, old.extent);
    case MPI_COMBINER_HINDEXED_BLOCK: return listed(1, 1);
    case MPI_COMBINER_SUBARRAY: return subarray(old, numbers);
    case MPI_COMBINER_DARRAY: return darray(old, numbers);
    default: throw Error(Fault::type, "the datatype was made by a constructor that Ferry does not know");
  }
}

Analysis from_struct(const Contents& contents) {
  const auto& types = contents.types();
  layout::Sequence sequence;
  Analysis result;
  Analysis field;
  std::optional<std::size_t> basic_bytes;
  Signature signature;
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (i == 0 || types[i] != types[i - 1]) field = analyse(types[i]);
    sequence.append(field.times(contents.numbers()[1 + i]), contents.numbers()[1 + types.size() + i]);
    signature.append(field.layout.bytes() * count_of(contents.numbers()[1 + i]), field.signature);
    basic_bytes = basic_bytes.value_or(field.basic_bytes) == field.basic_bytes ? field.basic_bytes : 0;
    result.keeps_bits = result.keeps_bits && field.keeps_bits;
  }
  result.layout = std::move(sequence).finish();
  result.basic_bytes = basic_bytes.value_or(0);
  result.signature = std::make_shared<Signature>(result.basic_bytes > 0 ? Signature(result.basic_bytes)
                                                                        : std::move(signature));
  return result;
}

Analysis derived(MPI_Datatype type) {
  MPI_Count size = 0;
  pass_on(PMPI_Type_size_x(type, &size));
  if (size == 0) return {};
  const Contents contents(type);
  Analysis result;
  if (contents.combiner() == MPI_COMBINER_STRUCT) {
    result = from_struct(contents);
  } else {
    result = analyse(contents.types().at(0));
    result.layout = from_one_type(contents.combiner(), contents.numbers(), result);
  }
  if (std::cmp_not_equal(result.layout.bytes(), size)) {
    throw Error(Fault::type, "the host MPI gives a datatype a size that its description does not have");
  }
  return result;
}

}  // namespace

Analysis analyse(MPI_Datatype type) {
  Analysis result = is_predefined(type) ? predefined(type) : derived(type);
  MPI_Count low = 0;
  MPI_Count extent = 0;
  pass_on(PMPI_Type_get_extent_x(type, &low, &extent));
  result.extent = extent;
  return result;
}

}  // namespace ferry::datatype
