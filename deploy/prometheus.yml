global:
  scrape_interval: 10s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tausweep
    static_configs:
      - targets: ["head:9464"]
