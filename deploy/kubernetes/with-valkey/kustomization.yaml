# The base, with pinned answers shared by all replicas and kept across restarts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - valkey.yaml

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: inference
      spec:
        template:
          spec:
            containers:
              - name: sampleguard
                env:
                  - {name: SAMPLEGUARD_STORE, value: "valkey://valkey:6379"}
