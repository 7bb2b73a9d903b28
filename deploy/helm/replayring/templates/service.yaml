apiVersion: v1
kind: Service
metadata:
  {{- include "replayring.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A shard that is recovering keeps its name, and tells its clients how far it has come.
  publishNotReadyAddresses: true
  selector:
    {{- include "replayring.labels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50151, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
