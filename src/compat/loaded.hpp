// What other libraries have loaded and opened in this process.
#pragma once
#include <cstddef>
#include <string>
#include <string_view>

namespace ferry::compat {

// A library goes by any part of its path.
bool is_loaded(std::string_view library);
// From that library or one that it links; null if there is none. The library then stays loaded.
void* symbol_beneath(std::string_view library, const char* name);

template <class Symbol>
bool find_beneath(std::string_view library, Symbol*& symbol, const char* name) {
  symbol = reinterpret_cast<Symbol*>(symbol_beneath(library, name));
  return symbol != nullptr;
}

// The path of the host MPI's library; empty if there is none.
std::string host_mpi_library();
// Never from Ferry, which defines some of the same names.
void* symbol_in_host_mpi(const char* name);

// How many descriptors are open on files with this in their path.
std::size_t count_open(std::string_view device);

}  // namespace ferry::compat
