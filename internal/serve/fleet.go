package serve

import (
	"muster/internal/base/invalid"
	"muster/internal/config"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/child"
	"muster/internal/replica/fleet/hook"
	"muster/internal/replica/fleet/kube"
	"muster/internal/replica/fleet/local"
)

// newFleet chooses where a pool's replicas come from.
func newFleet(dir string, p config.Pool, standby bool) (fleet.Fleet, error) {
	if k := p.Kubernetes; k.Deployment != "" {
		return kube.New(kube.Options{
			Deployment: k.Deployment, Kubeconfig: k.Kubeconfig, Container: k.Container, Port: k.Port, HTTPS: p.ReplicaTLS != config.ClientTLS{},
		})
	}
	opt := local.Options{
		Dir: dir, Pool: p.Name, Standby: standby, Ports: p.Ports, DNS: p.DNS, GPUs: child.GPUs{Devices: p.GPUs, PerReplica: p.GPUsPerReplica},
		Hooks: hook.Hooks{Stop: p.StopCommand, Kill: p.KillCommand, Timeout: p.StartTimeout},
	}
	// Whoever serves the pool reads these too, and reports what is wrong with them.
	opt.Engine.Key, _ = p.EngineKey.Read()
	opt.Engine.TLS, _ = p.ReplicaTLS.Load()
	return local.New(opt)
}

// CheckResizable refuses a pool that `up` must not bring to its sized count.
func CheckResizable(p config.Pool) error {
	if p.Kubernetes.Deployment != "" {
		return invalid.Errorf("up does not rescale a Deployment; run `muster serve --deployment NAME`, and then `muster measure --replica POD`, `muster size --peak RATE`, `muster scale N` and `muster drill`")
	}
	return nil
}
