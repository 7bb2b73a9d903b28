apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "replayring.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "replayring.labels" . | nindent 6 }}
