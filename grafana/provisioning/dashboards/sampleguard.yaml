apiVersion: 1
providers:
  - name: sampleguard
    type: file
    options:
      path: /etc/grafana/dashboards
