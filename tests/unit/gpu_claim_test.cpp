// Over tests/fakes/claiming_mpi.cpp and ucx.cpp. A library cannot be unloaded again, so each case has a
// process of its own.
#include "compat/gpu_claim.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <iostream>

#include "compat/ucx_cache.hpp"

namespace ferry::compat {
namespace {

void load_fake(const std::string& name) {
  if (dlopen((FERRY_FAKES "/lib" + name + ".so").c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) std::abort();
}

template <class T>
T& in_fake(const char* name) {
  return *reinterpret_cast<T*>(dlsym(RTLD_DEFAULT, name));
}

void load_open_mpi(int major_version, const char* pml, const char* mtl = "") {
  load_fake("claiming_open_mpi");
  in_fake<void(int, const char*, const char*)>("fake_open_mpi_select")(major_version, pml, mtl);
}

// The one library has the names of both the CUDA module and the rest.
void load_ucx() { load_fake("uct_cuda-libucp"); }

void expect_in_child(const char* pattern, const std::function<std::string()>& work) {
  const auto print = [&] {
    std::cerr << work();
    std::_Exit(0);
  };
  EXPECT_EXIT(print(), testing::ExitedWithCode(0), pattern);
}

void expect_claim(const char* pattern, const std::function<void()>& set_up, const char* version = "") {
  expect_in_child(pattern, [&]() -> std::string {
    set_up();
    if (!host_mpi_claims_gpu_support().value_or(false)) return "no claim";
    return obstacle_to_claim(version).value_or(Obstacle{"holds", ""}).state;
  });
}

TEST(GpuClaim, CountsOnlyForTheVendorInUse) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a fork would inherit the settings that have been read
  const auto open_mpi = [](const char* pml, int has_rocm) {
    return [=] {
      setenv("FERRY_GPU", "hip", 1);
      load_open_mpi(5, pml);
      load_ucx();
      in_fake<bool>("opal_cuda_support") = false;
      in_fake<int>("fake_open_mpi_has_rocm") = has_rocm;
    };
  };
  expect_claim("no claim", open_mpi("ob1", 0));
  expect_claim("holds", open_mpi("ob1", 1));
  expect_claim("HIP module", open_mpi("ucx", 1));
  for (const int gpu_type : {0, 2}) {
    expect_claim(gpu_type == 2 ? "holds" : "no claim", [=] {
      setenv("FERRY_GPU", "hip", 1);
      load_fake("claiming_mpich");
      in_fake<int>("fake_mpich_gpu_type") = gpu_type;
    });
  }
}

TEST(GpuClaim, OfOpenMpiDependsOnItsTransport) {
  expect_claim("holds", [] { load_open_mpi(4, "ob1"); });
  expect_claim("mtl ofi", [] { load_open_mpi(4, "cm", "ofi"); });
  expect_claim("holds", [] { load_open_mpi(5, "cm", "ofi"); });
  expect_claim("mtl psm2", [] { load_open_mpi(5, "cm", "psm2"); });
  expect_claim("pml pami", [] { load_open_mpi(4, "pami"); });
  expect_claim("CUDA module", [] { load_open_mpi(5, "ucx"); });
  expect_claim("opal_cuda_support", [] {
    load_open_mpi(4, "ob1");
    in_fake<bool>("opal_cuda_support") = false;
  });
}

TEST(GpuClaim, OverUcxDependsOnThatMpisConfiguration) {
  for (const bool is_open_mpi : {false, true}) {
    const auto restricted = [&](const char* transports) {
      is_open_mpi ? load_open_mpi(5, "ucx") : load_fake("claiming_mpich");
      load_ucx();
      in_fake<const char*>(transports) = "rc,sm";
    };
    expect_claim(is_open_mpi ? "holds" : "UCX", [&] { restricted("fake_ucx_tls"); });
    expect_claim(is_open_mpi ? "UCX" : "holds", [&] { restricted("fake_ucx_mpi_tls"); });
  }
}

TEST(GpuClaim, LeavesNoUcxContextOpen) {
  expect_in_child("^0$", [] {
    load_open_mpi(5, "ucx");
    load_ucx();
    return obstacle_to_claim("") ? "refused" : std::to_string(in_fake<int>("fake_ucx_open_contexts"));
  });
}

TEST(GpuClaim, OfMpichIsAskedWithoutTheQueryThatAsserts) {
  expect_claim("holds", [] { load_fake("claiming_mpich"); });
  expect_claim("no claim", [] {
    load_fake("claiming_mpich");
    in_fake<int>("fake_mpich_enables_gpu") = 0;
  });
}

TEST(GpuClaim, OfMvapich2NeedsItsSwitch) {
  for (const std::string value : {"", "0", "yes", "1"}) {
    const auto set_up = [&] {
      load_fake("claiming_other");
      value.empty() ? unsetenv("MV2_USE_CUDA") : setenv("MV2_USE_CUDA", value.c_str(), 1);
    };
    expect_claim(value == "1" ? "holds" : "MV2_USE_CUDA", set_up, "MVAPICH2 Version      :\t2.3.7");
  }
}

TEST(GpuClaim, OfAnUnknownMpiIsNoProof) {
  expect_claim("cannot tell", [] { load_fake("claiming_other"); });
}

TEST(UcxVersions, EachGetsItsOwnArgumentsForTheCache) {
  for (const unsigned patch : {0U, 1U}) {
    expect_in_child("noted", [&] {
      load_ucx();
      in_fake<std::array<unsigned, 3>>("fake_ucx_version") = {1, 12, patch};
      in_fake<bool>("fake_ucx_misses") = true;
      check_ucx_cache(address_of(&patch), sizeof patch);
      return in_fake<const void*>("fake_ucx_noted") == &patch ? "noted" : "missed";
    });
  }
}

TEST(Gdrcopy, IsInUseOnlyWhileItsDeviceIsOpen) {
  expect_in_child("idle", [] {
    load_fake("gdrapi");
    return gdrcopy_is_in_use() ? "in use" : "idle";
  });
  const int device = memfd_create("/dev/gdrdrv", 0);
  EXPECT_TRUE(gdrcopy_is_in_use());
  close(device);
}

}  // namespace
}  // namespace ferry::compat
