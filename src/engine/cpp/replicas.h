// Replicate and parallel_apply for C++ modules. LibTorch's own data_parallel takes a single tensor.
#pragma once

#include "dpcheck/net.h"
#include "engine/run/adapter.h"

namespace dpcheck {

// A tied parameter is listed once.
NamedTensors parameters_of(const torch::nn::Module& module);
NamedTensors buffers_of(const torch::nn::Module& module);

void move_module(torch::nn::Module& module, c10::Device device, Precision precision);

// Makes `blank` a replica of `original` on `device`: gradients flow back to the original's parameters.
// The first replica shares the original's buffers, and the others' writes are lost, as in Python.
void link_replica(const Net& blank, const Net& original, c10::Device device, bool first);

// Runs `body(i)` on a thread and a device of its own for each i, and throws the error of the first that fails.
std::vector<Value> parallel_apply(const std::vector<c10::Device>& devices, const std::function<Value(size_t)>& body);

// The exception that is being handled, as the user's.
UserError current_user_error();

}  // namespace dpcheck
