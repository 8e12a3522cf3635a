// Applies a rule to the arguments of one call, with the errors that a real GPU gives.
#pragma once

#include <ATen/core/ivalue.h>

#include <span>

#include "virtual_gpu/rules.h"

namespace dpcheck::virtual_gpu {

/// Returns the device that the call runs on. That is the CPU if the only GPU arguments may be on any device.
c10::Device check_devices(const c10::FunctionSchema& schema, const Rule& rule, std::span<const c10::IValue> arguments);

void check_dtypes(const c10::FunctionSchema& schema, const Rule& rule, std::span<const c10::IValue> arguments);

}  // namespace dpcheck::virtual_gpu
