# Prometheus for a fleet of sensors. Check it with `promtool check config prometheus.yml`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: emosense
    basic_auth:
      username: emosense
      password_file: web-password  # holds the sensors' web.password
    file_sd_configs:
      - files: [sensors.yml]  # reread when it changes
