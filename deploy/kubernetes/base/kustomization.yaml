apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - podmonitor.yaml

images:
  - name: sampleguard  # Add newName and newTag, for the image that you pushed.

configMapGenerator:
  - name: sampleguard-policies
    files:
      - policies/limits.yaml
    options:
      disableNameSuffixHash: true  # The proxy reloads them; a new name would restart the model.
