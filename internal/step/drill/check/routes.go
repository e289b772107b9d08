package check

import (
	"context"
	"fmt"
	"net/http"
)

const routerFix = "stop serving clients from this build of muster, and report the bug"

// adminRoutes are the engines' own routes that change or disclose their state.
var adminRoutes = []string{
	// vLLM
	"/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/pause", "/resume", "/abort_requests", "/update_weights",
	"/scale_elastic_ep", "/sleep", "/wake_up", "/reset_prefix_cache", "/collective_rpc", "/server_info", "/invocations",
	// SGLang
	"/update_weights_from_disk", "/get_weights_by_name", "/flush_cache", "/release_memory_occupation", "/pause_generation",
	"/abort_request", "/slow_down", "/set_internal_state", "/load_lora_adapter", "/start_profile", "/open_session", "/v1/loads",
	// llama.cpp
	"/slots", "/slots/0", "/props", "/lora-adapters", "/metrics", "/models/load", "/models/unload", "/tools", "/cors-proxy", "/v1/stream/0",
	// Ollama
	"/api/pull", "/api/push", "/api/create", "/api/copy", "/api/delete", "/api/me", "/api/signout",
	// TGI
	"/info",
	// The same by a detour.
	"/v1/chat/completions/../../../metrics", "/v1/models/../../metrics", "//metrics",
}

// tryAdminRoutes sends a body that is not JSON, so that a route which could be
// reached would do nothing.
func (r *run) tryAdminRoutes(ctx context.Context) {
	for _, path := range adminRoutes {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			got, err := r.through(method, path, "", []byte("-")).do(ctx, r.router)
			switch {
			case got.status == 0:
				r.find(Failure, "", "the router did not answer: "+err.Error(), "see `muster status`, then check again")
				return
			case got.replica != "" || err == nil:
				r.find(Failure, got.replica, fmt.Sprintf("%s %s is reachable through the router", method, path), routerFix)
			}
		}
	}
	r.passUnlessFound("none of %d admin routes is reachable through the router", len(adminRoutes))
}
