package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"muster/internal/base/invalid"
	"muster/internal/record/lead"
	"muster/internal/replica/fleet"
)

// callTimeout bounds every call but a watch.
const callTimeout = 15 * time.Second

// client holds client-go's typed clients for one namespace. They are made from
// gentype, as the generated ones are, because importing any of those links in
// all 56 API groups and registers them at every start of the binary.
type client struct {
	namespace   string
	pods        *gentype.ClientWithList[*corev1.Pod, *corev1.PodList]
	deployments *gentype.ClientWithList[*appsv1.Deployment, *appsv1.DeploymentList]
	replicaSets *gentype.ClientWithList[*appsv1.ReplicaSet, *appsv1.ReplicaSetList]
	autoscalers *gentype.ClientWithList[*autoscalingv1.HorizontalPodAutoscaler, *autoscalingv1.HorizontalPodAutoscalerList]
}

// client-go would repeat on standard error what it also returns.
var silenceClientGo = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// connect finds the cluster as kubectl does: the given file, else KUBECONFIG,
// else ~/.kube/config, else the Pod that muster runs in.
func connect(kubeconfig, namespace string) (*client, error) {
	silenceClientGo()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	settings, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, invalid.Errorf("no Kubernetes cluster is configured; give --kubeconfig FILE, set KUBECONFIG, or run muster in a Pod")
	}
	if err == nil && namespace == "" {
		namespace, _, err = loader.Namespace()
	}
	var c *client
	if err == nil {
		c, err = newClient(settings, namespace)
	}
	if err != nil {
		return nil, invalid.Errorf("cannot use %s: %w", cmp.Or(kubeconfig, "the kubeconfig"), err)
	}
	return c, nil
}

func newClient(settings *rest.Config, namespace string) (*client, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, autoscalingv1.AddToScheme, policyv1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		return nil, err
	}
	settings.UserAgent, settings.WarningHandler = fieldManager, rest.NoWarnings{}
	settings.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	settings.QPS, settings.Burst = 50, 100 // A scale-down marks each victim.
	settings.Wrap(func(next http.RoundTripper) http.RoundTripper { return fenced{next} })
	shared, err := rest.HTTPClientFor(settings)
	if err != nil {
		return nil, err
	}
	group := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		own := *settings
		own.APIPath, own.GroupVersion = path, &version
		return rest.RESTClientForConfigAndClient(&own, shared)
	}
	core, coreErr := group("/api", corev1.SchemeGroupVersion)
	apps, appsErr := group("/apis", appsv1.SchemeGroupVersion)
	scaling, scalingErr := group("/apis", autoscalingv1.SchemeGroupVersion)
	codec := runtime.NewParameterCodec(scheme)
	return &client{
		namespace:   namespace,
		pods:        gentype.NewClientWithList("pods", core, codec, namespace, zero[corev1.Pod], zero[corev1.PodList]),
		deployments: gentype.NewClientWithList("deployments", apps, codec, namespace, zero[appsv1.Deployment], zero[appsv1.DeploymentList]),
		replicaSets: gentype.NewClientWithList("replicasets", apps, codec, namespace, zero[appsv1.ReplicaSet], zero[appsv1.ReplicaSetList]),
		autoscalers: gentype.NewClientWithList("horizontalpodautoscalers", scaling, codec, namespace,
			zero[autoscalingv1.HorizontalPodAutoscaler], zero[autoscalingv1.HorizontalPodAutoscalerList]),
	}, cmp.Or(coreErr, appsErr, scalingErr)
}

func zero[T any]() *T { return new(T) }

// fenced asks the caller's fence before each write, and before each of client-go's retries of it.
type fenced struct{ next http.RoundTripper }

func (f fenced) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		if err := lead.CheckFence(request.Context()); err != nil {
			if request.Body != nil {
				_ = request.Body.Close() // It is in memory.
			}
			return nil, err
		}
	}
	return f.next.RoundTrip(request)
}

// explain words a call's failure for the operator. doing completes "could not ...".
func explain(ctx context.Context, doing string, err error) error {
	var status apierrors.APIStatus
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.Canceled):
		return context.Cause(ctx)
	case errors.Is(err, lead.ErrFenced):
		return fmt.Errorf("could not %s: %w", doing, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("could not %s, because Kubernetes does not accept muster's credentials; renew those of the kubeconfig: %w", doing, err)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "): // Quotas and admission forbid too.
		return fmt.Errorf("could not %s: %w; add that to the Role of muster's account", doing, err)
	case !errors.As(err, &status) || status.Status().Code >= 500:
		return fmt.Errorf("could not %s: %w: %w", doing, fleet.ErrAway, err)
	default:
		return fmt.Errorf("could not %s: %w", doing, err)
	}
}
