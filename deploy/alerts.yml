# docs/operations.md says what to do about each.
groups:
  - name: topslot
    rules:
      - alert: TopslotDown
        expr: up{job="topslot"} == 0 or (up{job="topslot"} unless on (instance) topslot_model_workers) or absent(up{job="topslot"})
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} is not answering, or has no model" }
      - alert: TopslotShedding
        expr: sum(rate(topslot_shed_total[2m])) / sum(rate(topslot_requests_total[2m])) > 0.01
        for: 2m
        labels: { severity: page }
        annotations: { summary: Over 1% of requests are turned away }
      - alert: TopslotErrors
        expr: sum(rate(topslot_errors_total[2m])) / sum(rate(topslot_requests_total[2m])) > 0.01
        for: 2m
        labels: { severity: page }
        annotations: { summary: Over 1% of requests are refused or fail }
      - alert: TopslotSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(topslot_request_seconds_bucket{endpoint!="explain"}[5m]))) > 0.025
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: p99 is over 25 ms }
      - alert: TopslotVersionRefused
        expr: increase(topslot_model_refusals_total[5m]) > 0
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.instance }} refused a version and serves an older one" }
      - alert: TopslotModelStale
        expr: max(topslot_model_age_seconds) > 3 * 86400
        labels: { severity: ticket }
        annotations: { summary: The served version is over three days old }
      - alert: TopslotFeatureDrift
        expr: >
          sum by (feature) (rate(topslot_feature_missing_total[10m]) + rate(topslot_feature_unseen_total[10m]))
            / sum by (feature) (rate(topslot_feature_values_total[10m]))
          > 0.2 + sum by (feature) (rate(topslot_feature_missing_total[1h] offset 1h) + rate(topslot_feature_unseen_total[1h] offset 1h))
            / sum by (feature) (rate(topslot_feature_values_total[1h] offset 1h))
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.feature }} is missing or unseen far more often than an hour ago" }
      - alert: TopslotNumberShifted
        expr: >
          sum by (feature) (rate(topslot_feature_out_of_range_total[10m])) / sum by (feature) (rate(topslot_feature_values_total[10m])) > 0.2
            or abs(avg by (feature) (topslot_feature_shift)) > 2
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.feature }} lies far from the values that the model was trained on" }
      - alert: TopslotUnknownKeys
        expr: sum by (table) (rate(topslot_table_keys_unknown_total[10m])) / sum by (table) (rate(topslot_table_keys_total[10m])) > 0.05
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "Over 5% of the keys sent are not in the table {{ $labels.table }}" }
      - alert: TopslotScoresShifted
        expr: >
          abs(ln((sum(rate(topslot_pctr_sum[10m])) / sum(rate(topslot_pctr_count[10m])))
            / (sum(rate(topslot_pctr_sum[1h] offset 1h)) / sum(rate(topslot_pctr_count[1h] offset 1h))))) > 0.3
        for: 5m
        labels: { severity: page }
        annotations: { summary: Mean pctr has moved by about a third within the hour }
      - alert: TopslotDecisionsLost
        expr: increase(topslot_decisions_total{result!="written"}[5m]) > 0
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.instance }} is losing decision records" }
