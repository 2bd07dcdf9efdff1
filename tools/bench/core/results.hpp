#pragma once
#include <array>

#include "options.hpp"

namespace ferry::bench {

enum class Method { ferry, bare, by_hand };

inline const char* key_of(Method method) {
  return std::array{"ferry", "bare", "by_hand"}.at(static_cast<std::size_t>(method));
}
inline const char* label_of(Method method) {
  return std::array{"Ferry", "Bare MPI", "By hand"}.at(static_cast<std::size_t>(method));
}

// In the test's unit. `fastest` and `slowest` are those ranks' times for a step, in microseconds.
struct Figure {
  double value = 0, fastest = 0, slowest = 0;
  int iterations = 0;
};

struct Row {
  std::size_t bytes = 0;
  std::vector<Figure> figures;      // one for each method
  std::vector<std::string> routes;  // those that Ferry took while it was timed
  std::string wrong_data;           // where, if there was any
};

struct Missing {
  Method method;
  std::string reason;
};

struct Results {
  const Options& options;
  int ranks = 0;
  std::string mpi, gpu;
  bool simulated = false;
  std::vector<Method> methods;
  std::vector<Missing> missing;
  std::vector<Row> rows;
};

std::string as_json(const Results& results);
std::string as_svg(const Results& results);

}  // namespace ferry::bench
