apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "replayring.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "replayring.config" . | nindent 4 }}
