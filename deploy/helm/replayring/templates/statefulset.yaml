apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "replayring.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "replayring.name" . }}
  replicas: {{ .Values.shards }}
  podManagementPolicy: Parallel
  # Time for writers to catch up. Nothing is lost where a roll-out does not wait for it.
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "replayring.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "replayring.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "replayring.config" . | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds | default (add 60 (div (include "replayring.mebibytes" .) 50)) }}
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
              {{- include "replayring.labels" . | nindent 14 }}
      {{- range $name := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $name }}
      {{- dict $name . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: replayring
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/replayring/config/config.yaml]
          env:
            - name: REPLAYRING_SHARD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            {{- if .Values.tokens.enabled }}
            # For `kubectl exec POD -- replayring stats`.
            - {name: REPLAYRING_TOKEN_FILE, value: /etc/replayring/tokens/tokens}
            {{- end }}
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
            requests: {cpu: {{ .Values.cpu | quote }}, memory: {{ .Values.memory }}}
            limits: {memory: {{ .Values.memory }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/replayring/config, readOnly: true}
            {{- if .Values.tokens.enabled }}
            - {name: tokens, mountPath: /etc/replayring/tokens, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/replayring/tls, readOnly: true}
            {{- end }}
            {{- if .Values.persistence.enabled }}
            - {name: data, mountPath: /data}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "replayring.name" . }}}
        {{- if .Values.tokens.enabled }}
        - name: tokens
          secret: {secretName: {{ include "replayring.tokenSecret" . }}}
        {{- end }}
        {{- if .Values.tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ .Values.tls.existingSecret }}}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size }}}
  {{- end }}
