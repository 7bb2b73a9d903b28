# Trains CartPole through a release named replayring, with the image of the Dockerfile beside this.
apiVersion: batch/v1
kind: Job
metadata:
  name: cartpole-learner
spec:
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: learner
          image: replayring-examples:0.1.0
          command: [python, cartpole_job.py]
          args: [learner, --address, "replayring:50151"]
          env:
            - name: REPLAYRING_TOKEN
              valueFrom:
                secretKeyRef: {name: replayring, key: learner}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: cartpole-actor
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: actor
          image: replayring-examples:0.1.0
          command: [python, cartpole_job.py]
          args: [actor, --address, "replayring:50151", --number, $(JOB_COMPLETION_INDEX)]
          env:
            - name: REPLAYRING_TOKEN
              valueFrom:
                secretKeyRef: {name: replayring, key: actor}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
