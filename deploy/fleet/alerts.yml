# Test a change with `promtool test rules alerts.test.yml`.
groups:
  - name: emosense
    rules:
      - alert: SensorUnreachable
        expr: up{job="emosense"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer: check its power, network and password"

      - alert: CameraDown
        expr: emosense_status{status="camera_down"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost its camera: run emosense doctor on it"

      - alert: FramesSlow
        # A pause or a camera fault within the window explains a low rate, so this alert excludes it.
        expr: >
          rate(emosense_frames_total[5m]) < 5
          and ignoring (status) min_over_time(emosense_status{status="ok"}[5m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reads under 5 frames a second"

      - alert: PartFailing
        # Also the broker, the LEDs, actions, storage, the clock and a weak power supply.
        expr: emosense_healthy{part!="camera"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a {{ $labels.part }} fault: its page gives the cause"

      - alert: FaultsRecurring
        expr: increase(emosense_faults_total[1h]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps having {{ $labels.part }} faults"

      - alert: EventsDropped
        expr: increase(emosense_events_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is losing events: its outbox is full"

      - alert: SensorRestarting
        expr: changes(process_start_time_seconds{job="emosense"}[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting: read journalctl -u emosense"

      - alert: SensorHot
        expr: emosense_temperature_celsius >= 80
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at 80 °C or more, where a Pi slows down"
