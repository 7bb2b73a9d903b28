{{- /* `helm upgrade --reuse-values` of an older release brings no defaults for these values. */}}
{{- if (.Values.gateway).enabled }}
{{- if not .Values.gateway.service }}
{{- fail "this release has no defaults for gateway: upgrade with --reset-then-reuse-values" }}
{{- end }}
{{- $ownTls := .Values.gateway.tls.existingSecret | default .Values.tls.existingSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "replayring.gatewayMetadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels:
      {{- include "replayring.gatewayLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "replayring.gatewayLabels" . | nindent 8 }}
      {{- with .Values.gateway.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "replayring.gatewayLabels" . | nindent 14 }}
      {{- range $name, $value := merge (pick .Values "imagePullSecrets" "priorityClassName") (pick .Values.gateway "nodeSelector" "tolerations" "affinity") }}
      {{- with $value }}
      {{- dict $name . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: gateway
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - gateway
            # It finds the shards from any one of them, so a change of `shards` does not restart it.
            - --shards={{ include "replayring.name" . }}:50151
            - --listen=0.0.0.0:50151
            - --health-listen=0.0.0.0:50152
            - --metrics-listen=0.0.0.0:9464
            - --log-format={{ .Values.logFormat }}
            - --memory-limit={{ include "replayring.memoryLimit" (dict "Values" .Values.gateway) }}
            {{- if .Values.allowInsecure }}
            - --allow-insecure
            {{- end }}
            {{- if $ownTls }}
            - --tls-cert=/etc/replayring/tls/tls.crt
            - --tls-key=/etc/replayring/tls/tls.key
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - --shard-tls-ca=/etc/replayring/shard-tls/ca.crt
            {{- end }}
            {{- if .Values.tls.mutual }}
            - --shard-tls-cert=/etc/replayring/shard-tls/tls.crt
            - --shard-tls-key=/etc/replayring/shard-tls/tls.key
            # It must admit nobody whom the shards would turn away.
            - --tls-client-ca=/etc/replayring/shard-tls/ca.crt
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50151}
            - {name: health, containerPort: 50152}
            - {name: metrics, containerPort: 9464}
          # It is alive while it waits for a shard, and ready once one has answered.
          livenessProbe:
            grpc: {port: 50152, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            grpc: {port: 50152}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: {{ .Values.gateway.cpu | quote }}, memory: {{ .Values.gateway.memory }}}
            limits: {memory: {{ .Values.gateway.memory }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- if $ownTls }}
          volumeMounts:
            - {name: tls, mountPath: /etc/replayring/tls, readOnly: true}
            {{- if .Values.tls.existingSecret }}
            - {name: shard-tls, mountPath: /etc/replayring/shard-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: tls
          secret: {secretName: {{ $ownTls }}}
        {{- with .Values.tls.existingSecret }}
        - name: shard-tls
          secret:
            secretName: {{ . }}
            {{- if not $.Values.tls.mutual }}
            items: [{key: ca.crt, path: ca.crt}]
            {{- end }}
        {{- end }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "replayring.gatewayMetadata" . | nindent 2 }}
  {{- with .Values.gateway.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  {{- with .Values.gateway.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    {{- include "replayring.gatewayLabels" . | nindent 4 }}
  # The metrics need no token, and this Service may be public.
  ports:
    - {name: grpc, port: 50151, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "replayring.gatewayMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "replayring.gatewayLabels" . | nindent 6 }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "replayring.gatewayMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "replayring.gatewayLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 50151}]
      from:
        {{- toYaml (.Values.gateway.clients | default .Values.networkPolicy.clients) | nindent 8 }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 9464}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "replayring.gatewayMetadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "replayring.gatewayLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- end }}
