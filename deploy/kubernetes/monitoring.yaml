# Needs the Prometheus Operator. Load deploy/alerts.yml beside it.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: { name: topslot }
spec:
  selector:
    matchLabels: { app: topslot }
  podMetricsEndpoints:
    - port: http
      interval: 10s
      authorization:
        credentials: { name: topslot, key: api-key }
      relabelings:
        - { targetLabel: job, replacement: topslot }  # the name that TopslotDown looks for
