# Real GPUs: WORKERS + 1 of them, and NVIDIA's container toolkit. From this folder:
#
#   docker compose -f compose.yaml -f compose.gpu.yaml up --build --exit-code-from head

x-gpus: &gpus
  resources:
    reservations:
      devices:
        - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  head:
    command: head.sh ${CHECK:-run scenarios} --devices real
    deploy: *gpus

  worker:
    environment:
      GPU_BY_RANK: "1"
    deploy: *gpus
