groups:
  - name: tausweep
    rules:
      - alert: SweepStalled
        expr: >-
          tausweep_episodes_in_flight > 0
          unless on (instance) (
            sum by (instance) (rate(tausweep_calls_total[15m])) > 0
            or sum by (instance) (rate(tausweep_episodes_total[15m])) > 0
          )
        for: 5m
        annotations:
          summary: Episodes are running, and no call or episode has ended for 15 minutes.

      - alert: SweepLosesTrials
        expr: >-
          sum by (instance) (increase(tausweep_episodes_total{outcome!~"pass|fail"}[10m]))
          / sum by (instance) (increase(tausweep_episodes_total[10m])) > 0.05
        for: 5m
        annotations:
          summary: More than 5% of attempts end ungraded. `tausweep status` says why.

      - alert: SweepRetriesOften
        expr: >-
          sum by (instance) (rate(tausweep_retries_total[10m]))
          / sum by (instance) (rate(tausweep_calls_total[10m])) > 0.2
        for: 10m
        annotations:
          summary: There is a retry for every five calls. Check the provider, and the job's limits.

      - alert: SweepNearsBudget
        expr: >-
          tausweep_run_spend_usd > 0.9 * tausweep_budget_usd
          and tausweep_trials_graded < 0.9 * tausweep_trials_planned
        annotations:
          summary: Over 90% of the budget is spent, and under 90% of the trials are graded.

      - alert: SweepHasNoWorker
        expr: tausweep_workers == 0 and tausweep_trials_graded < tausweep_trials_planned
        for: 10m
        annotations:
          summary: Trials are left, and no worker is ready.
