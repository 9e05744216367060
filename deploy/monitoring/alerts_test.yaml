# promtool test rules deploy/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a busy fleet whose submitters make mistakes
    interval: 1m
    input_series:
      - { series: 'turnbridge_ready{job="f", instance="w"}', values: '1x90' }
      - { series: 'turnbridge_queue_depth{job="f", instance="w"}', values: '5x90' }
      - { series: 'turnbridge_jobs_running{job="f", instance="w"}', values: '0x90' }
      - { series: 'turnbridge_turns_total{job="f", instance="w", status="completed"}', values: '0+5x90' }
      - { series: 'turnbridge_turns_total{job="f", instance="w", status="failed", code="invalid_job"}', values: '0+5x90' }
      - { series: 'turnbridge_approvals_total{job="f", instance="w", cause="timeout"}', values: '1x90' }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples: []

  - name: no worker is scraped
    interval: 1m
    input_series:
      - { series: 'turnbridge_ready{job="f", instance="w"}', values: '1x5' }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="TurnbridgeNoWorkerReady"}', value: 1 }

  - name: the only worker is paused
    interval: 1m
    input_series:
      - { series: 'turnbridge_ready{job="f", instance="w"}', values: '0x90' }
      - { series: 'turnbridge_intake_paused{job="f", instance="w"}', values: '1x90' }
      - { series: 'turnbridge_queue_depth{job="f", instance="w"}', values: '5x90' }
      - { series: 'turnbridge_jobs_running{job="f", instance="w"}', values: '0x90' }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - { labels: '{alertname="TurnbridgeNoWorkerReady"}', value: 1 }
          - { labels: '{alertname="TurnbridgeWorkerNotReady"}', value: 1 }
          - { labels: '{alertname="TurnbridgeIntakePaused"}', value: 1 }
          - { labels: '{alertname="TurnbridgeQueueStuck"}', value: 1 }

  - name: jobs wait long
    interval: 1m
    input_series:
      - { series: 'turnbridge_ready{job="f", instance="w"}', values: '1x90' }
      - { series: 'turnbridge_queue_wait_seconds_bucket{job="f", instance="w", le="900"}', values: '0x90' }
      - { series: 'turnbridge_queue_wait_seconds_bucket{job="f", instance="w", le="1800"}', values: '0+1x90' }
      - { series: 'turnbridge_queue_wait_seconds_bucket{job="f", instance="w", le="+Inf"}', values: '0+1x90' }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="TurnbridgeQueueSlow"}', value: 1 }

  - name: workers keep dying
    interval: 1m
    input_series:
      - { series: 'turnbridge_ready{job="f", instance="w"}', values: '1x90' }
      - { series: 'turnbridge_turns_total{job="f", instance="w", status="failed", code="worker_lost"}', values: '0+1x90' }
      - { series: 'turnbridge_codex_restarts_total{job="f", instance="w"}', values: '0+1x90' }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="TurnbridgeJobsFailing"}', value: 1 }
          - { labels: '{alertname="TurnbridgeJobsLost"}', value: 1 }
          - { labels: '{alertname="TurnbridgeCodexRestarting"}', value: 1 }

  - name: the first approval times out
    interval: 1m
    input_series:
      - { series: 'turnbridge_ready{job="f", instance="w"}', values: '1x90' }
      - { series: 'turnbridge_approvals_total{job="f", instance="w", cause="timeout"}', values: '_x30 1x60' }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="TurnbridgeApprovalsTimingOut"}', value: 1 }
