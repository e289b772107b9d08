// Package kube tests muster and its chart on a real Kubernetes control plane,
// with a stand-in for the kubelet. muster always has only the rights of the
// chart's ServiceAccount.
package kube
