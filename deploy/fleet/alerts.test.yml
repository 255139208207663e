# Each case has a sensor that must raise the alert (bad) and at least one that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a sensor that is gone, but not one that rebooted
    interval: 1m
    input_series:
      - {series: 'up{job="emosense", instance="bad"}', values: 1 0 0 0 0}
      - {series: 'up{job="emosense", instance="rebooted"}', values: 1 1 1 0 0}
      - {series: 'up{job="node", instance="other"}', values: 0x4}
    alert_rule_test:
      - eval_time: 4m
        alertname: SensorUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, job: emosense, instance: bad}
            exp_annotations: {summary: "bad does not answer: check its power, network and password"}

  - name: a lost camera raises one alert, and a pause none
    interval: 1m
    input_series:
      - {series: 'emosense_status{instance="bad", status="camera_down"}', values: 1x10}
      - {series: 'emosense_healthy{instance="bad", part="camera"}', values: 0x10}
      - {series: 'emosense_status{instance="paused", status="camera_down"}', values: 0x10}
      - {series: 'emosense_status{instance="paused", status="paused"}', values: 1x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: CameraDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, status: camera_down}
            exp_annotations: {summary: "bad has lost its camera: run emosense doctor on it"}
      - {eval_time: 10m, alertname: PartFailing, exp_alerts: []}

  - name: slow frames, but not a paused sensor
    interval: 1m
    input_series:
      - {series: 'emosense_frames_total{instance="bad"}', values: 0+60x15}
      - {series: 'emosense_status{instance="bad", status="ok"}', values: 1x15}
      - {series: 'emosense_frames_total{instance="good"}', values: 0+900x15}
      - {series: 'emosense_status{instance="good", status="ok"}', values: 1x15}
      - {series: 'emosense_frames_total{instance="paused"}', values: 900x15}
      - {series: 'emosense_status{instance="paused", status="ok"}', values: 0x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: FramesSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad reads under 5 frames a second}

  - name: a broker that stays away, but not one that restarted
    interval: 1m
    input_series:
      - {series: 'emosense_healthy{instance="bad", part="broker"}', values: 0x10}
      - {series: 'emosense_healthy{instance="good", part="broker"}', values: 1x8 0 0}
    alert_rule_test:
      - eval_time: 10m
        alertname: PartFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, part: broker}
            exp_annotations: {summary: "bad has a broker fault: its page gives the cause"}

  - name: a loose cable, but not one fault
    interval: 1m
    input_series:
      - {series: 'emosense_faults_total{instance="bad", part="camera"}', values: 0+1x60}
      - {series: 'emosense_faults_total{instance="good", part="camera"}', values: 0x30 1x29}
    alert_rule_test:
      - eval_time: 60m
        alertname: FaultsRecurring
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, part: camera}
            exp_annotations: {summary: bad keeps having camera faults}

  - name: events dropped now, but not long ago
    interval: 1m
    input_series:
      - {series: 'emosense_events_dropped_total{instance="bad"}', values: 0x15 1+1x4}
      - {series: 'emosense_events_dropped_total{instance="good"}', values: 7x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: EventsDropped
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad is losing events: its outbox is full"}

  - name: restarts in a row, but not an upgrade
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="emosense", instance="bad"}', values: 0+60x10}
      - {series: 'process_start_time_seconds{job="emosense", instance="good"}', values: 0x5 360x4}
    alert_rule_test:
      - eval_time: 10m
        alertname: SensorRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: emosense, instance: bad}
            exp_annotations: {summary: "bad keeps restarting: read journalctl -u emosense"}

  - name: lasting heat, but not a peak
    interval: 1m
    input_series:
      - {series: 'emosense_temperature_celsius{instance="bad"}', values: 82x15}
      - {series: 'emosense_temperature_celsius{instance="good"}', values: 60x13 81 81}
    alert_rule_test:
      - eval_time: 15m
        alertname: SensorHot
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad is at 80 °C or more, where a Pi slows down"}
