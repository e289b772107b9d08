package rig

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"

	"muster/internal/serve/api"
	"muster/internal/step/route/keys"
)

func (r *Router) admin() (*api.Client, error) {
	server, err := api.Find(r.State)
	if err != nil {
		return nil, err
	}
	secret, err := keys.OwnerSecret(r.State)
	return server.Client(secret), err
}

// Status is muster's status.
func (r *Router) Status(ctx context.Context) (api.Status, error) {
	admin, err := r.admin()
	if err != nil {
		return api.Status{}, err
	}
	return admin.Status(ctx, "")
}

// Do runs a muster command, such as drain, against this router.
func (r *Router) Do(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, r.argv[0], append([]string{"--dir", r.State}, args...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("muster %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return nil
}

// Gauges reads those of muster's metrics that have no labels.
func (r *Router) Gauges(ctx context.Context) (map[string]float64, error) {
	admin, err := r.admin()
	if err != nil {
		return nil, err
	}
	body, err := admin.Open(ctx, http.MethodGet, "/metrics", nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	page, err := io.ReadAll(body)
	gauges := map[string]float64{}
	for line := range strings.Lines(string(page)) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			gauges[name] = value
		}
	}
	return gauges, err
}
