// Bytes as the value of an info key, in MPICH's forms.
#pragma once
#include <span>
#include <string>
#include <string_view>

namespace ferry::mpi {

// Two digits for each byte, which every version of MPICH reads.
std::string encode_hex(std::span<const std::byte> bytes);
// It takes digits of either case, and "[n]" for n zero bytes, which MPICH writes from 4.3 on. Returns false
// unless the text gives exactly that many bytes.
bool decode_hex(std::string_view text, std::span<std::byte> bytes);

}  // namespace ferry::mpi
