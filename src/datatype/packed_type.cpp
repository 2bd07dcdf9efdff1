#include "datatype/packed_type.hpp"

#include <vector>

#include "datatype/contents.hpp"
#include "datatype/data.hpp"

namespace ferry::datatype {
namespace {

std::size_t size_of(MPI_Datatype type) { return Data{nullptr, 1, type}.bytes(); }

class Fields {
 public:
  explicit Fields(bool keeps_padding) : keeps_padding_(keeps_padding) {}

  void add_elements(MPI_Datatype type);

  OwnedType finish(MPI_Aint gap = 0) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    check_mpi(PMPI_Type_create_struct(narrow<int>(types_.size()), lengths_.data(), offsets_.data(),
                                      types_.data(), &type));
    const OwnedType padded(type);
    check_mpi(PMPI_Type_create_resized(padded.get(), 0, end_ + gap, &type));
    return OwnedType(type);
  }

 private:
  void add(std::size_t count, MPI_Datatype type) {
    constexpr std::size_t longest_field = std::size_t{1} << 30U;
    do {
      const std::size_t length = std::min(count, longest_field);
      lengths_.push_back(narrow<int>(length));
      offsets_.push_back(end_);
      types_.push_back(type);
      end_ += narrow<MPI_Aint>(length) * (keeps_padding_ ? extent_of(type) : narrow<MPI_Aint>(size_of(type)));
      count -= length;
    } while (count > 0);
  }
  void add_packed(std::size_t count, MPI_Datatype type) {
    Fields part(keeps_padding_);
    part.add_elements(type);
    add(count, parts_.emplace_back(part.finish()).get());
  }

  bool keeps_padding_;  // of the predefined pairs
  std::vector<int> lengths_;
  std::vector<MPI_Aint> offsets_;
  std::vector<MPI_Datatype> types_;
  std::vector<OwnedType> parts_;
  MPI_Aint end_ = 0;
};

void Fields::add_elements(MPI_Datatype type) {
  if (size_of(type) == 0) {
    add(0, MPI_BYTE);
  } else if (type == MPI_SHORT_INT && !keeps_padding_) {
    add(1, MPI_SHORT);
    add(1, MPI_INT);
  } else if (is_predefined(type)) {
    add(1, type);
  } else if (const Contents contents(type); contents.combiner() == MPI_COMBINER_STRUCT) {
    for (std::size_t i = 0; i < contents.types().size(); ++i) {
      add_packed(narrow<std::size_t>(contents.numbers()[1 + i]), contents.types()[i]);
    }
  } else {
    add_packed(size_of(type) / size_of(contents.types()[0]), contents.types()[0]);
  }
}

}  // namespace

OwnedType packed_type(MPI_Datatype type) {
  Fields fields(false);
  fields.add_elements(type);
  return fields.finish();
}

OwnedType spaced_type(MPI_Datatype type) {
  constexpr MPI_Aint gap = 8;
  Fields fields(true);
  fields.add_elements(type);
  return fields.finish(gap);
}

}  // namespace ferry::datatype
