apiVersion: v2
name: muster
description: One address over a Deployment of LLM inference replicas, with drains, canaries and drills
type: application
version: 0.1.0
appVersion: "0.1.0"
# The router's preStop hook is the kubelet's own sleep, since its image has no shell.
kubeVersion: ">=1.30.0-0"
