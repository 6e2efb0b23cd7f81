global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: topslot
    # With TOPSLOT_API_KEY set, add: authorization: { credentials_file: /path/to/key }
    static_configs:
      - targets: ["replica-a:8000", "replica-b:8000"]
