# docker compose -f deploy/compose.yaml -f deploy/compose.nvidia.yaml up
services:
  server:
    environment:
      CLSERVE_DEVICES: gpu
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility]}
