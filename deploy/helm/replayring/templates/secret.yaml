{{- if and .Values.tokens.enabled (not .Values.tokens.existingSecret) }}
{{- $old := (lookup "v1" "Secret" .Release.Namespace (include "replayring.name" .)).data | default dict }}
{{- $file := "" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "replayring.metadata" . | nindent 2 }}
data:
  {{- range list "actor" "learner" "admin" }}
  {{- $token := get $old . | b64dec | default (randAlphaNum 40) }}
  {{- $file = printf "%s%s %s\n" $file . $token }}
  {{ . }}: {{ b64enc $token }}
  {{- end }}
  tokens: {{ get $old "tokens" | default (b64enc $file) }}
{{- end }}
