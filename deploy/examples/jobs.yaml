# Trains CartPole through a release named replayring, with the image of the Dockerfile beside this.
# Each Job has its token as a file, which follows the Secret, as a variable would not.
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
          image: replayring-examples:0.2.0
          command: [python, cartpole_job.py, --token-file, /etc/replayring/token]
          args: [learner, --address, "replayring:50151"]
          volumeMounts:
            - {name: token, mountPath: /etc/replayring, readOnly: true}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: token
          secret:
            secretName: replayring
            items: [{key: learner, path: token}]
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
          image: replayring-examples:0.2.0
          command: [python, cartpole_job.py, --token-file, /etc/replayring/token]
          args: [actor, --address, "replayring:50151", --number, $(JOB_COMPLETION_INDEX)]
          volumeMounts:
            - {name: token, mountPath: /etc/replayring, readOnly: true}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: token
          secret:
            secretName: replayring
            items: [{key: actor, path: token}]
