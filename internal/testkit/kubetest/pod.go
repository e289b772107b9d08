package kubetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"muster/internal/testkit"
)

const (
	// lookEvery replaces every probe's period, and backOff the kubelet's ten seconds.
	lookEvery = 100 * time.Millisecond
	backOff   = 300 * time.Millisecond
	// failureThreshold probes in a row must fail for a Pod to stop being Ready.
	failureThreshold = 3
	// leastGrace is the kubelet's least time between SIGTERM and SIGKILL.
	leastGrace = 2 * time.Second
)

// Pod is one Pod on the stand-in node. Its init containers run in turn, then its
// first container, which is restarted when it ends. It is stopped as a kubelet
// would: the preStop sleep, SIGTERM, and SIGKILL at the end of the grace period.
// A Pod with a nodeSelector fits no node.
type Pod struct {
	IP string
	// FailReadiness makes its readiness probe fail, whatever it answers.
	FailReadiness atomic.Bool

	kubelet *kubelet
	object  corev1.Pod
	// dir holds its volumes, inside the cluster's folder.
	dir     string
	process atomic.Pointer[testkit.Process]

	deleteOnce sync.Once
	deleted    chan struct{}
	deadline   time.Time // set before deleted is closed

	status corev1.ContainerStatus
}

// probes wait out a busy machine, which would otherwise make every Pod unready at once.
var probes = &http.Client{Timeout: testkit.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Output is what its container has written since it last started.
func (p *Pod) Output() string {
	if p == nil || p.process.Load() == nil {
		return ""
	}
	return p.process.Load().Output()
}

// Crash kills its container, as running out of memory would.
func (p *Pod) Crash() { p.process.Load().Kill() }

// Freeze stops its container from running, as if its node were cut off.
func (p *Pod) Freeze() error { return p.process.Load().Signal(syscall.SIGSTOP) }

func (p *Pod) run(ctx context.Context) {
	if len(p.object.Spec.NodeSelector) > 0 {
		p.call(ctx, http.MethodPatch, "/status",
			`{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable","message":"0/1 nodes are available"}]}}`)
		return
	}
	p.call(ctx, http.MethodPost, "/binding", fmt.Sprintf(`{"metadata":{"name":%q,"uid":%q},"target":{"kind":"Node","name":"stand-in"}}`, p.object.Name, p.object.UID))
	main := p.object.Spec.Containers[0]
	p.status = corev1.ContainerStatus{Name: main.Name, Image: main.Image}
	if err := p.runContainers(ctx, main); err != nil && ctx.Err() == nil {
		reason := "CreateContainerConfigError"
		if errors.Is(err, errNoImage) {
			reason = "ImagePullBackOff"
		}
		p.status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: err.Error()}}
		p.publish(ctx)
		sleep(ctx, time.Hour, p.deleted)
	}
	p.call(ctx, http.MethodDelete, "", fmt.Sprintf(`{"gracePeriodSeconds":0,"preconditions":{"uid":%q}}`, p.object.UID))
	_ = os.RemoveAll(p.kubelet.cluster.path(p.dir)) // The test's own clean-up tries again.
}

func (p *Pod) runContainers(ctx context.Context, main corev1.Container) error {
	for _, init := range p.object.Spec.InitContainers {
		process, err := p.startContainer(ctx, init)
		if err != nil {
			return err
		}
		if err := process.Wait(); err != nil {
			return fmt.Errorf("init container %s: %w: %s", init.Name, err, process.Output())
		}
		process.Kill()
	}
	for {
		process, err := p.startContainer(ctx, main)
		if err != nil {
			return err
		}
		p.process.Store(process)
		if !p.supervise(ctx, main, process) {
			return nil
		}
		death := &corev1.ContainerStateTerminated{Reason: "Error"}
		if exit, failed := errors.AsType[*exec.ExitError](process.Wait()); failed {
			death.ExitCode = int32(exit.ExitCode())
		}
		if main.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
			output := process.Output()
			death.Message = output[max(len(output)-2048, 0):]
		}
		p.status.Ready, p.status.LastTerminationState.Terminated = false, death
		p.status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
		if p.publish(ctx); !sleep(ctx, backOff, p.deleted) {
			return nil
		}
		p.status.RestartCount++
	}
}

// supervise probes a container until it ends, and reports whether it did so by itself.
func (p *Pod) supervise(ctx context.Context, c corev1.Container, process *testkit.Process) (crashed bool) {
	exited := make(chan struct{})
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer process.Kill()
	helpers.Go(func() {
		_ = process.Wait() // runContainers reads the status.
		close(exited)
	})
	helpers.Go(func() {
		p.status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
		failures := failureThreshold
		for p.publish(ctx); sleep(ctx, lookEvery, exited); {
			if failures++; p.ready(c) {
				failures = 0
			}
			if ready := failures < failureThreshold; ready != p.status.Ready {
				p.status.Ready = ready
				p.publish(ctx)
			}
		}
	})
	select {
	case <-exited:
		return true
	case <-ctx.Done():
	case <-p.deleted:
		if c.Lifecycle != nil && c.Lifecycle.PreStop != nil && c.Lifecycle.PreStop.Sleep != nil {
			sleep(ctx, min(time.Duration(c.Lifecycle.PreStop.Sleep.Seconds)*time.Second, time.Until(p.deadline)), exited)
		}
		_ = process.Signal(syscall.SIGTERM) // It may just have ended.
		sleep(ctx, max(time.Until(p.deadline), leastGrace), exited)
	}
	return false
}

func (p *Pod) ready(c corev1.Container) bool {
	if c.ReadinessProbe == nil || p.FailReadiness.Load() {
		return !p.FailReadiness.Load()
	}
	get := c.ReadinessProbe.HTTPGet
	port := get.Port.IntValue()
	for _, declared := range c.Ports {
		if declared.Name == get.Port.String() {
			port = int(declared.ContainerPort)
		}
	}
	response, err := probes.Get(fmt.Sprintf("http://%s:%d%s", p.IP, port, get.Path))
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode < http.StatusBadRequest
}

func (p *Pod) publish(ctx context.Context) {
	phase, ready := corev1.PodRunning, corev1.ConditionFalse
	if p.process.Load() == nil {
		phase = corev1.PodPending
	} else if p.status.Ready {
		ready = corev1.ConditionTrue
	}
	container, _ := json.Marshal(p.status) // It holds only strings and numbers.
	p.call(ctx, http.MethodPatch, "/status", fmt.Sprintf(
		`{"metadata":{"uid":%q},"status":{"phase":%q,"podIP":%q,"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%q}],"containerStatuses":[%s]}}`,
		p.object.UID, phase, p.IP, ready, time.Now().UTC().Format(time.RFC3339), container))
}

// call goes on until the API server has answered. A refusal means that the Pod has gone.
func (p *Pod) call(ctx context.Context, method, subresource, body string) {
	for {
		err := p.kubelet.cluster.Try(method, "/api/v1/namespaces/"+p.object.Namespace+"/pods/"+p.object.Name+subresource, body, nil)
		refusal, refused := errors.AsType[*StatusError](err)
		if err == nil || refused && refusal.Code < http.StatusInternalServerError || !sleep(ctx, lookEvery, nil) {
			return
		}
	}
}
