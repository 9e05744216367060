# kubectl apply -k deploy, once the secrets of docs/deploy.md exist.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: turnbridge
resources:
  - kubernetes/nats.yaml
  - kubernetes/worker.yaml
configMapGenerator:
  - name: nats
    files: [nats/cluster.conf, nats/accounts.conf, nats/agent.conf]
images:
  # Where you pushed the image of deploy/Dockerfile.
  - name: turnbridge
    newName: registry.example/turnbridge
    newTag: dev
