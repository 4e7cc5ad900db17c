# docker compose -f deploy/compose.yaml -f deploy/compose.group.yaml up
#
# A group of three servers on one host, which share out any index that is too large for one.
x-peers: &peers --peers=ipv4:127.0.0.1:50051,127.0.0.1:50052,127.0.0.1:50053
# Each would otherwise count on most of the host's memory.
x-memory: &memory --host-memory=4GiB

services:
  server:
    command: [--listen=127.0.0.1:50051, --metrics-listen=127.0.0.1:9464, *peers, *memory]

  server-2:
    extends: {file: compose.yaml, service: server}
    command: [--listen=127.0.0.1:50052, --metrics-listen=127.0.0.1:9465, *peers, *memory]
    healthcheck: {test: [CMD, clserve, health, --server=127.0.0.1:50052]}

  server-3:
    extends: {file: compose.yaml, service: server}
    command: [--listen=127.0.0.1:50053, --metrics-listen=127.0.0.1:9466, *peers, *memory]
    healthcheck: {test: [CMD, clserve, health, --server=127.0.0.1:50053]}
