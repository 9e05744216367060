apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  selector: { app: nats }
  ports:
    - { name: client, port: 4222 }
---
apiVersion: v1
kind: Service
metadata:
  name: nats-peers
spec:
  clusterIP: None
  # A node is ready only once it has found the others.
  publishNotReadyAddresses: true
  selector: { app: nats }
  ports:
    - { name: route, port: 6222 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: nats }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats-peers
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: nats }
  template:
    metadata:
      labels: { app: nats }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: { app: nats }
      containers:
        - name: nats
          image: nats:2.15.3-alpine
          args: [--config, /etc/turnbridge/cluster.conf]
          envFrom:
            - secretRef: { name: nats-passwords }
          env:
            - { name: NATS_STORE_DIR, value: /data }
            - name: NATS_SERVER_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: NATS_ROUTES
              value: >-
                ["nats://route:$(NATS_ROUTE_PASSWORD)@nats-0.nats-peers:6222",
                "nats://route:$(NATS_ROUTE_PASSWORD)@nats-1.nats-peers:6222",
                "nats://route:$(NATS_ROUTE_PASSWORD)@nats-2.nats-peers:6222"]
          ports:
            - { name: client, containerPort: 4222 }
            - { name: route, containerPort: 6222 }
          # Until its streams have caught up, so that an update takes one node at a time.
          startupProbe:
            exec:
              command: [wget, -qO-, "http://127.0.0.1:8222/healthz"]
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            exec:
              command: [wget, -qO-, "http://127.0.0.1:8222/healthz?js-server-only=true"]
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [wget, -qO-, "http://127.0.0.1:8222/healthz?js-enabled-only=true"]
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/turnbridge }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          configMap: { name: nats }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
