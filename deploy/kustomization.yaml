apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - recorder.yaml
# Build deploy/Dockerfile, push it where your nodes can pull it, and name it here.
images:
  - name: kubetwin
    newName: kubetwin
    newTag: 0.1.0
