# Example Prometheus alert rules. They expect scrape jobs named peerd and peerd-signaling.
groups:
  - name: peerd
    rules:
      - alert: PeerdDown
        expr: up{job=~"peerd|peerd-signaling"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer."

      - alert: PeerdError
        expr: peerd_state{state="error"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot train; `peerd status` gives the remedy."

      - alert: PeerdWarning
        expr: peerd_warning == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has reported {{ $labels.code }} for 30 minutes."

      - alert: PeerdStalled
        expr: |
          time() - peerd_last_round_timestamp_seconds > 600 + 3 * peerd_last_round_duration_seconds
          unless on (job, instance) peerd_state{state=~"finished|paused"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has committed no round for far longer than the last one took."

      - alert: PeerdWorkerRestarting
        expr: increase(peerd_worker_restarts_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The worker on {{ $labels.instance }} keeps dying; look for a lack of memory."

      - alert: PeerdPrivacyBudgetLow
        expr: peerd_privacy_spent_epsilon / peerd_privacy_budget_epsilon > 0.9
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has spent 90% of its privacy budget."
