// Stands for <nv/target>, which CUDA's headers include and only the toolkit has. They use it to choose between a GPU's
// code and the host's, and nothing that includes this is compiled for a GPU.
#pragma once

// The host's code may or may not come in parentheses. Either way it gets one leading word, which is then pasted away.
#define DPCHECK_OPENED(...) DPCHECK_OPENED __VA_ARGS__
#define DPCHECK_WITHOUT_DPCHECK_OPENED
#define DPCHECK_PASTE_AWAY(...) DPCHECK_WITHOUT_##__VA_ARGS__
#define DPCHECK_HOST_CODE(...) DPCHECK_PASTE_AWAY(__VA_ARGS__)

#define NV_IF_ELSE_TARGET(target, on_gpu, ...) {DPCHECK_HOST_CODE(DPCHECK_OPENED __VA_ARGS__)}
