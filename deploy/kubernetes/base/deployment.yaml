apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # A surplus pod would wait for a surplus GPU.
  selector:
    matchLabels: {app.kubernetes.io/name: inference}
  template:
    metadata:
      labels: {app.kubernetes.io/name: inference}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        supplementalGroups: [109]  # The node's render group: stat -c %g /dev/dri/renderD128
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ovms
          image: openvino/model_server:2026.4.1-gpu
          args:
            - --source_model=OpenVINO/Qwen3-8B-int4-ov
            - --model_repository_path=/models
            - --task=text_generation
            - --target_device=GPU
            - --rest_port=8000
            - --rest_bind_address=127.0.0.1  # Only the proxy can reach it.
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {gpu.intel.com/i915: 1}  # gpu.intel.com/xe for a B-series card.
          lifecycle:
            preStop:
              sleep: {seconds: 40}  # It must outlive the requests that the proxy is finishing.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
        - name: sampleguard
          image: sampleguard
          env:
            - {name: SAMPLEGUARD_UPSTREAM, value: "http://127.0.0.1:8000"}
            - {name: SAMPLEGUARD_ADMIN_LISTEN, value: "0.0.0.0:8401"}
            - {name: SAMPLEGUARD_POLICIES, value: /etc/sampleguard/policies}
            - {name: SAMPLEGUARD_MODELS, value: /models}
          ports:
            - {name: http, containerPort: 8400}
            - {name: admin, containerPort: 8401}
          livenessProbe:
            httpGet: {path: /sampleguard/healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /sampleguard/readyz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # The Service takes a moment to stop sending requests.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}  # Raise this with --max-body-mib or --max-total-body-mib.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policies, mountPath: /etc/sampleguard/policies, readOnly: true}
            - {name: models, mountPath: /models, readOnly: true}
            - {name: answers, mountPath: /var/lib/sampleguard}
      volumes:
        - {name: models, emptyDir: {}}
        - {name: answers, emptyDir: {}}
        - {name: policies, configMap: {name: sampleguard-policies}}
