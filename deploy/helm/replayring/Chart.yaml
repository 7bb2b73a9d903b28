apiVersion: v2
name: replayring
description: A durable, sharded replay buffer for distributed reinforcement learning
version: 0.2.0
appVersion: 0.2.0
# A pod learns its shard from the label apps.kubernetes.io/pod-index.
kubeVersion: ">=1.28.0-0"
