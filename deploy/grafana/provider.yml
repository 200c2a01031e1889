apiVersion: 1
providers:
  - {name: tausweep, type: file, options: {path: /etc/grafana/dashboards}}
