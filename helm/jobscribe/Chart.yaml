apiVersion: v2
name: jobscribe
description: A Kubernetes operator that keeps every byte a distributed job prints on a persistent volume
type: application
version: 0.1.0
appVersion: "0.1.0"
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
