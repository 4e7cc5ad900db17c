# The Prometheus of compose.yaml. The rules and the dashboard expect the job name clserve.
global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: clserve
    static_configs:
      - targets: ["127.0.0.1:9464"]
