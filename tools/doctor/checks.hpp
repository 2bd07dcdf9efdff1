// The questions that the doctor asks. Each adds what is amiss to `findings`.
#pragma once
#include "host.hpp"
#include "report.hpp"

namespace ferry::doctor {

// mpi_checks.cpp
std::string mpi_library();
std::string mpi_name(const std::string& version);
// It needs MPI to have started.
void check_gpu_support(const std::string& version, const Trial& trial, Findings& findings);

// launch_checks.cpp. Without a program, the first looks at mpi4py. It starts other processes.
void check_linking(const std::string& program, const std::string& abi, Findings& findings);
void check_job_size(const Place& place, Findings& findings);

// machine_checks.cpp. The first leaves device 0's context current, if it can be had.
void survey_machine(RankFacts& facts);
void check_limits(const Place& place, Findings& findings);

// job_checks.cpp
std::map<std::string, std::string> shared_environment(const Report& report);
// Takes over each rank's findings, and adds those that come of comparing ranks.
void compare_ranks(Report& report);

}  // namespace ferry::doctor
