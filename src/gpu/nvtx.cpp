#include "gpu/nvtx.hpp"

#include <nvtx3/nvToolsExt.h>

#include "support/process.hpp"

namespace ferry::gpu {
namespace {

nvtxDomainHandle_t nvtx_domain() {
  static auto* const domain = nvtxDomainCreateA("Ferry");
  return domain;
}

}  // namespace

bool nvtx_is_listening() { return !environment_variable("NVTX_INJECTION64_PATH").empty(); }

void push_nvtx_range(const char* name) {
  nvtxEventAttributes_t range{};
  range.version = NVTX_VERSION;
  range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  range.message.ascii = name;
  nvtxDomainRangePushEx(nvtx_domain(), &range);
}

void pop_nvtx_range() { nvtxDomainRangePop(nvtx_domain()); }

}  // namespace ferry::gpu
