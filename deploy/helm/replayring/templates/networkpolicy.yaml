{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "replayring.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "replayring.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 50151}]
      from:
        {{- toYaml .Values.networkPolicy.clients | nindent 8 }}
        # The command line in one pod asks the others.
        - podSelector:
            matchLabels:
              {{- include "replayring.labels" . | nindent 14 }}
        {{- if (.Values.gateway).enabled }}
        - podSelector:
            matchLabels:
              {{- include "replayring.gatewayLabels" . | nindent 14 }}
        {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 9464}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
