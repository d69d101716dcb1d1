apiVersion: v1
kind: Service
metadata:
  name: inference
spec:
  selector: {app.kubernetes.io/name: inference}
  ports:
    - {name: http, port: 80, targetPort: http}
