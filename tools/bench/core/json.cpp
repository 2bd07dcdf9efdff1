#include <nlohmann/json.hpp>

#include "results.hpp"

namespace ferry::bench {

std::string as_json(const Results& results) {
  using Json = nlohmann::json;
  const Options& options = results.options;
  Json all;
  all["test"] = std::string(options.test->name);
  all["unit"] = std::string(options.test->unit());
  all["placement"] = std::string{static_cast<char>(options.placement.first), ' ',
                                 static_cast<char>(options.placement.second)};
  all["ranks"] = results.ranks;
  all["mpi"] = results.mpi;
  all["gpu"] = results.gpu;
  all["simulated"] = results.simulated;
  all["missing"] = Json::object();
  for (const Missing& missing : results.missing) all["missing"][key_of(missing.method)] = missing.reason;
  for (const Row& row : results.rows) {
    Json& entry = all["rows"].emplace_back();
    entry["bytes"] = row.bytes;
    entry["valid"] = row.wrong_data.empty();
    entry["routes"] = row.routes;
    for (std::size_t i = 0; i < row.figures.size(); ++i)
      entry[key_of(results.methods[i])] = row.figures[i].value;
  }
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace ferry::bench
