package kubetest

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Image stands in for a container image: one program, which is also its entry point.
type Image struct {
	// Program is its name on the container's PATH, and Script its text for /bin/sh.
	Program, Script string
}

// kubelet stands in for the scheduler and for every node's kubelet.
type kubelet struct {
	cluster *Cluster
	// entryPoints has each image's program, alone in its folder.
	entryPoints map[string]string
	// subnet is the second byte of Pod addresses, which keeps two clusters apart.
	subnet  int
	working sync.WaitGroup

	mu   sync.Mutex
	pods map[types.UID]*Pod
}

func newKubelet(c *Cluster, images map[string]Image) *kubelet {
	k := &kubelet{cluster: c, entryPoints: map[string]string{}, subnet: 1 + rand.N(254), pods: map[types.UID]*Pod{}}
	for name, image := range images {
		k.entryPoints[name] = c.write(filepath.Join("images", fmt.Sprint(len(k.entryPoints)), image.Program), "#!/bin/sh\n"+image.Script+"\n")
	}
	return k
}

func (k *kubelet) start() {
	ctx := k.cluster.t.Context()
	k.cluster.t.Cleanup(k.working.Wait)
	k.working.Go(func() {
		for sleep(ctx, lookEvery, nil) {
			_ = k.listAndWatch(ctx) // The API server may be away; the next list catches up.
		}
	})
}

func (k *kubelet) listAndWatch(ctx context.Context) error {
	var list corev1.PodList
	if err := k.cluster.Try(http.MethodGet, "/api/v1/pods", "", &list); err != nil {
		return err
	}
	for _, pod := range list.Items {
		k.see(ctx, pod)
	}
	stream, err := k.cluster.open(ctx, http.MethodGet, "/api/v1/pods?watch=true&resourceVersion="+list.ResourceVersion, "")
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct{ Object corev1.Pod }
		if err := events.Decode(&event); err != nil {
			return err
		}
		k.see(ctx, event.Object)
	}
}

// see starts a new Pod, and tells a deleted one. As on a real node, nothing waits for the routers.
func (k *kubelet) see(ctx context.Context, object corev1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	pod := k.pods[object.UID]
	if pod == nil {
		n := len(k.pods)
		pod = &Pod{
			IP: fmt.Sprintf("127.%d.%d.%d", k.subnet, n/250, 1+n%250), kubelet: k, object: object,
			dir: filepath.Join("pods", string(object.UID)), deleted: make(chan struct{}),
		}
		k.pods[object.UID] = pod
		k.working.Go(func() { pod.run(ctx) })
	}
	if grace := object.DeletionGracePeriodSeconds; grace != nil {
		pod.deleteOnce.Do(func() {
			pod.deadline = time.Now().Add(time.Duration(*grace) * time.Second)
			close(pod.deleted)
		})
	}
}

// Running returns the stand-in's side of a Pod, or nil if it has not seen it yet.
func (c *Cluster) Running(pod corev1.Pod) *Pod {
	c.kubelet.mu.Lock()
	defer c.kubelet.mu.Unlock()
	return c.kubelet.pods[pod.UID]
}

// sleep reports whether the whole of d has passed.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
		return true
	case <-wake:
	case <-ctx.Done():
	}
	return false
}
