# For clusters without Helm; docs/deployment.md has the commands. It is the output of:
#   helm template replayring deploy/helm/replayring --namespace replayring --set tokens.existingSecret=replayring
---
# Source: replayring/templates/disruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: replayring
  namespace: "replayring"
  labels:
    app.kubernetes.io/name: replayring
    app.kubernetes.io/instance: "replayring"
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: replayring
      app.kubernetes.io/instance: "replayring"

---
# Source: replayring/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: replayring
  namespace: "replayring"
  labels:
    app.kubernetes.io/name: replayring
    app.kubernetes.io/instance: "replayring"
data:
  config.yaml: |
    listen: "0.0.0.0:50151"
    health_listen: "0.0.0.0:50152"
    metrics_listen: "0.0.0.0:9464"
    log_format: json
    memory_limit: 3276MiB
    shards:
      - replayring-0.replayring.replayring.svc.cluster.local:50151
      - replayring-1.replayring.replayring.svc.cluster.local:50151
      - replayring-2.replayring.replayring.svc.cluster.local:50151
    data_dir: /data/replayring
    checkpoint_interval: 5m
    token_file: /etc/replayring/tokens/tokens
    tables:
      {}

---
# Source: replayring/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: replayring
  namespace: "replayring"
  labels:
    app.kubernetes.io/name: replayring
    app.kubernetes.io/instance: "replayring"
spec:
  clusterIP: None
  # A shard that is recovering keeps its name, and tells its clients how far it has come.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: replayring
    app.kubernetes.io/instance: "replayring"
  ports:
    - {name: grpc, port: 50151, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}

---
# Source: replayring/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: replayring
  namespace: "replayring"
  labels:
    app.kubernetes.io/name: replayring
    app.kubernetes.io/instance: "replayring"
spec:
  serviceName: replayring
  replicas: 3
  podManagementPolicy: Parallel
  # Time for writers to catch up. Nothing is lost where a roll-out does not wait for it.
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: replayring
      app.kubernetes.io/instance: "replayring"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: replayring
        app.kubernetes.io/instance: "replayring"
      annotations:
        checksum/config: b9554fa5184ca070c8215a60089950e601b8655b779c9e02e66bad1914864f91
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 141
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: replayring
              app.kubernetes.io/instance: "replayring"
      containers:
        - name: replayring
          image: replayring:0.2.0
          imagePullPolicy: IfNotPresent
          args: [serve, --config, /etc/replayring/config/config.yaml]
          env:
            - name: REPLAYRING_SHARD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            # For `kubectl exec POD -- replayring stats`.
            - {name: REPLAYRING_TOKEN_FILE, value: /etc/replayring/tokens/tokens}
          ports:
            - {name: grpc, containerPort: 50151}
            - {name: health, containerPort: 50152}
            - {name: metrics, containerPort: 9464}
          # The daemon is alive all through a recovery, however long, and ready after it.
          startupProbe:
            grpc: {port: 50152, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            grpc: {port: 50152, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            grpc: {port: 50152}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/replayring/config, readOnly: true}
            - {name: tokens, mountPath: /etc/replayring/tokens, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: replayring}
        - name: tokens
          secret: {secretName: replayring}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 16Gi}
