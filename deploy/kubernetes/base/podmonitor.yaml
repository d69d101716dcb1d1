apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sampleguard
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: inference}
  podMetricsEndpoints:
    - {port: admin, path: /metrics, interval: 15s}
