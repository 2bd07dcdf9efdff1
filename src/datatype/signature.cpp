#include "datatype/signature.hpp"

namespace ferry::datatype {

void Signature::append(std::size_t bytes, std::shared_ptr<const Signature> field) {
  if (bytes == 0) return;
  bytes_ += bytes;
  if (fields_.empty() || fields_.back().signature != field) fields_.push_back({0, std::move(field)});
  fields_.back().bytes += bytes;
}

bool Signature::ends_inside_element(std::size_t bytes) const {
  if (bytes_ == 0) return false;
  bytes %= bytes_;
  for (const Field& field : fields_) {
    if (bytes < field.bytes) return field.signature->ends_inside_element(bytes);
    bytes -= field.bytes;
  }
  return bytes != 0;
}

}  // namespace ferry::datatype
