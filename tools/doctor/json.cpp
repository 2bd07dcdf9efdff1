// The JSON that users get, which must stay as docs/troubleshooting.md has it, and that between ranks.
#include <nlohmann/json.hpp>

#include "report.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceFacts, name, uuid, pci, dma_buf, peers, under_mps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory, driver, failure, devices)
}  // namespace ferry::gpu

namespace ferry::doctor {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, severity, id, text, remedy, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankFacts, rank, host, node, gpus, gpu, gpudirect, gdrcopy, nccl,
                                   environment, findings)

namespace {

using Json = nlohmann::json;

// Paths and variables need not be UTF-8.
std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json public_form(const RankFacts& facts) {
  Json gpus = Json::array();
  for (const gpu::DeviceFacts& device : facts.gpus.devices)
    gpus.push_back({{"name", device.name}, {"uuid", device.uuid}, {"peers", device.peers}});
  return {{"host", facts.host},
          {"driver", or_null(facts.gpus.driver)},
          {"gpus", gpus},
          {"gpudirect_rdma", !facts.gpudirect.empty()},
          {"gdrcopy", !facts.gdrcopy.empty()},
          {"nccl", !facts.nccl.empty()}};
}

Json public_form(const Transfer& transfer) {
  return {{"pair", pair_names.at(static_cast<std::size_t>(transfer.pair))},
          {"concurrent", transfer.concurrent},
          {"bytes", transfer.bytes},
          {"route", or_null(transfer.route)},
          {"ok", transfer.failure.empty()}};
}

Json public_form(const Finding& finding) {
  Json json = finding;
  json["severity"] = severity_names.at(static_cast<std::size_t>(finding.severity));
  return json;
}

Json public_form(const SettingText& text) {
  return {{"name", text.name}, {"default", text.default_value}, {"value", text.value}, {"help", text.help}};
}

template <class Item>
Json public_list(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(public_form(item));
  return list;
}

}  // namespace

std::string as_json(const Report& report) {
  const Json mpi{{"name", report.mpi_name},
                 {"library", report.mpi_library},
                 {"claims_gpu", report.mpi_claims ? Json(*report.mpi_claims) : Json()},
                 {"trial", report.trial.outcome}};
  return dump({{"status", static_cast<int>(report.worst())},
               {"mpi", mpi},
               {"ranks", public_list(report.ranks)},
               {"transfers", public_list(report.transfers)},
               {"findings", public_list(report.findings)}});
}

std::string settings_as_json() { return dump(public_list(describe_settings(settings()))); }

std::string encode(const RankFacts& facts) { return dump(facts); }

RankFacts decode(const std::string& text) { return Json::parse(text).get<RankFacts>(); }

}  // namespace ferry::doctor
