global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: qstream  # QstreamDown looks for this name.
    # With a token under the daemon's [metrics], put a copy beside this file, and add:
    # authorization: {credentials_file: qstream.token}
    static_configs:
      - targets: ["qstream:9464"]
    dns_sd_configs:  # Finds the workers of the profile `cluster`, and nothing without it.
      - {names: [worker], type: A, port: 9464}
