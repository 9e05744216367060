apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  clusterIP: None
  # So that a draining or paused worker is still scraped.
  publishNotReadyAddresses: true
  selector: { app: turnbridge }
  ports:
    - { name: http, port: 8080 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: turnbridge }
---
# A StatefulSet, because a session that has written to the plain workspace goes
# on only where that disk is.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: worker
spec:
  serviceName: worker
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: turnbridge }
  template:
    metadata:
      labels: { app: turnbridge }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A little more than TURNBRIDGE_DRAIN_TIMEOUT.
      terminationGracePeriodSeconds: 3660
      # procMount: Unmasked is allowed only in a pod with a user namespace.
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: worker
          image: turnbridge
          env:
            - name: NATS_WORKER_PASSWORD
              valueFrom:
                secretKeyRef: { name: nats-passwords, key: NATS_WORKER_PASSWORD }
            - { name: TURNBRIDGE_NATS_URL, value: "nats://worker:$(NATS_WORKER_PASSWORD)@nats:4222" }
            - { name: TURNBRIDGE_NATS_INBOX_PREFIX, value: _INBOX_worker }
            - { name: TURNBRIDGE_PROVIDER_URL, value: "https://api.openai.com/v1" }
            - name: TURNBRIDGE_PROVIDER_KEY
              valueFrom:
                secretKeyRef: { name: provider, key: key }
          ports:
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            # Codex's sandbox makes user namespaces and mounts in them, which the default profiles forbid.
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
            procMount: Unmasked
          volumeMounts:
            - { name: data, mountPath: /var/lib/turnbridge, subPath: lib }
            - { name: data, mountPath: /workspace, subPath: workspace }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
