# Prometheus alert rules. They expect one scrape job for each fleet.
groups:
  - name: turnbridge
    rules:
      - alert: TurnbridgeNoWorkerReady
        expr: max by (job) (turnbridge_ready) == 0 or absent(turnbridge_ready)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker can start a job. Jobs stay queued; /readyz on a worker says why.

      - alert: TurnbridgeWorkerNotReady
        # Longer than a drain may take.
        expr: turnbridge_ready == 0
        for: 70m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} takes no jobs; its /readyz says why."

      - alert: TurnbridgeIntakePaused
        # A paused worker resumes now and then, to try again.
        expr: avg_over_time(turnbridge_intake_paused[10m]) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a failed login or has reached its usage limit."

      - alert: TurnbridgeQueueStuck
        expr: max by (job) (turnbridge_queue_depth) > 0 and sum by (job) (max_over_time(turnbridge_jobs_running[5m])) == 0 unless sum by (job) (increase(turnbridge_turns_total[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Jobs are queued, and none runs or finishes.

      - alert: TurnbridgeQueueSlow
        expr: histogram_quantile(0.95, sum by (job, le) (rate(turnbridge_queue_wait_seconds_bucket[15m]))) > 900
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: One job in twenty waits over 15 minutes. Add workers, or spread the jobs over more sessions.

      - alert: TurnbridgeJobsFailing
        expr: |
          sum by (job) (rate(turnbridge_turns_total{status="failed", code!~"invalid_job|forbidden"}[15m]))
            / sum by (job) (rate(turnbridge_turns_total[15m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a fifth of jobs fail, not counting those that were refused.

      - alert: TurnbridgeJobsLost
        expr: sum by (job) (increase(turnbridge_turns_total{code="worker_lost"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A worker died or lost its lease in the middle of a job, whose effects may be partial.

      - alert: TurnbridgeApprovalsTimingOut
        # The series begins with the first timeout, which increase cannot see.
        expr: |
          increase(turnbridge_approvals_total{cause="timeout"}[15m]) > 0
            or (turnbridge_approvals_total{cause="timeout"} unless turnbridge_approvals_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: Approvals were denied because nobody answered. Is an approver running?

      - alert: TurnbridgeCodexRestarting
        expr: increase(turnbridge_codex_restarts_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "Codex keeps being restarted on {{ $labels.instance }}; see that worker's log."
