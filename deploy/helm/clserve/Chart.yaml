apiVersion: v2
name: clserve
description: GPU replicas of clserve that share a volume of indexes
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
