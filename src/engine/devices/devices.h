// The GPUs of this process, virtual or real, without naming CUDA.
#pragma once

#include <c10/core/Device.h>

#include <filesystem>
#include <string>
#include <vector>

#include "protocol/observation.h"

namespace dpcheck {

std::filesystem::path engine_folder_of_worker();

// Of the torch that is in use. An engine serves every patch release of the one that it was built with.
std::string torch_version();

// Loads a library that lies beside the engine's. Throws CannotCheck.
void load_engine_library(const std::string& name);

// Loads as much of CUDA as this torch and this build have. It starts no context, so a fork is still safe.
void load_real_gpus();

bool has_virtual_gpus();
void set_virtual_gpus(int count);
// The name and the state of a card that a virtual GPU plays: see virtual_gpu/cards.h.
std::pair<std::string, std::string> virtual_card(int index);

// What virtual GPUs have refused to do since this was last asked, or nothing.
std::string take_virtual_refusal();

std::pair<size_t, size_t> free_and_total_bytes(int device);

// 0 lifts the limit.
void limit_gpu_memory(int64_t bytes, const std::vector<int>& devices);

// Only on virtual GPUs.
void set_shapes_only(bool on);
std::pair<int64_t, int64_t> peak_reserve_and_workspace(int device);

void synchronize(c10::Device device);

// False once an error has ruined the CUDA context of any of them.
bool are_usable(const std::vector<int>& devices);

Failure failure_of(const std::exception& error);

}  // namespace dpcheck
