#pragma once
#include <cstddef>
#include <memory>
#include <vector>

namespace ferry::datatype {

// Where the predefined elements of a datatype's packed form begin and end. It repeats without end, so a type
// that is made of one other shares that one's.
class Signature {
 public:
  // Of a predefined type.
  explicit Signature(std::size_t element_bytes) : bytes_(element_bytes) {}
  // Of a struct, whose fields follow.
  Signature() = default;
  void append(std::size_t bytes, std::shared_ptr<const Signature> field);

  bool ends_inside_element(std::size_t bytes) const;

 private:
  struct Field {
    std::size_t bytes;
    std::shared_ptr<const Signature> signature;
  };
  std::size_t bytes_ = 0;
  std::vector<Field> fields_;
};

}  // namespace ferry::datatype
