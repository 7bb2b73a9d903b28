{{/* A StatefulSet's name leaves room for a revision's hash in a label. */}}
{{- define "replayring.name" -}}
{{- $name := ternary .Release.Name (printf "%s-replayring" .Release.Name) (contains "replayring" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* They have no version in them, since selectors and claim templates cannot change. */}}
{{- define "replayring.labels" -}}
app.kubernetes.io/name: replayring
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "replayring.metadata" -}}
name: {{ include "replayring.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "replayring.labels" . | nindent 2 }}
{{- end }}

{{/* Another name keeps its pods out of all that selects the shards. */}}
{{- define "replayring.gatewayLabels" -}}
app.kubernetes.io/name: replayring-gateway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "replayring.gatewayMetadata" -}}
name: {{ include "replayring.name" . }}-gateway
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "replayring.gatewayLabels" . | nindent 2 }}
{{- end }}

{{- define "replayring.tokenSecret" -}}
{{- .Values.tokens.existingSecret | default (include "replayring.name" .) -}}
{{- end }}

{{- define "replayring.mebibytes" -}}
{{- mul (regexFind "^[0-9]+" .Values.memory) (ternary 1024 1 (hasSuffix "Gi" .Values.memory)) -}}
{{- end }}

{{/* Beyond its limit the daemon takes about 60 MiB, and the pod also pays for `kubectl exec`. */}}
{{- define "replayring.memoryLimit" -}}
{{- $pod := include "replayring.mebibytes" . -}}
{{- min (div (mul $pod 4) 5) (sub $pod 100) }}MiB
{{- end }}

{{- define "replayring.config" -}}
{{- $name := include "replayring.name" . -}}
{{- if and .Values.tls.mutual (not .Values.tls.existingSecret) }}
{{- fail "tls.mutual needs tls.existingSecret" }}
{{- end }}
{{- if not (or .Values.tokens.enabled .Values.tls.mutual .Values.allowInsecure) }}
{{- fail "without tokens, set tls.mutual, or allowInsecure to let anyone in" }}
{{- end -}}
listen: "0.0.0.0:50151"
health_listen: "0.0.0.0:50152"
metrics_listen: "0.0.0.0:9464"
log_format: {{ .Values.logFormat }}
memory_limit: {{ include "replayring.memoryLimit" . }}
shards:
{{- range until (int .Values.shards) }}
  - {{ $name }}-{{ . }}.{{ $name }}.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}:50151
{{- end }}
{{- if .Values.persistence.enabled }}
data_dir: /data/replayring
checkpoint_interval: {{ .Values.persistence.checkpointInterval }}
{{- end }}
{{- if .Values.tokens.enabled }}
token_file: /etc/replayring/tokens/tokens
{{- end }}
{{- if .Values.allowInsecure }}
allow_insecure: true
{{- end }}
{{- if .Values.tls.existingSecret }}
tls_cert: /etc/replayring/tls/tls.crt
tls_key: /etc/replayring/tls/tls.key
{{- end }}
{{- if .Values.tls.mutual }}
tls_client_ca: /etc/replayring/tls/ca.crt
{{- end }}
tables:
  {{- toYaml .Values.tables | nindent 2 }}
{{- end }}
